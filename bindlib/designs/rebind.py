"""TargetRebind (§3.2): patch the last token so that the three mechanisms predict three groups."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.store.schemas import with_columns

T = TypeVar("T")


class Pairs(NamedTuple):
    """Originals, their counterfactuals, and what each mechanism predicts. One array entry per pair."""

    original: np.ndarray
    counterfactual: np.ndarray
    i_p: np.ndarray
    i_l: np.ndarray
    i_r: np.ndarray


def cross(builder: Builder, keep_ties: bool = False, half: int | None = None) -> Pairs:
    """Every cell (i_P, i_L, i_R) once, from n originals and n counterfactual contexts.

    All sums are modulo n. Original a has key k at α(k+a) and target t at β(t+a). Counterfactual
    context d has key γ_d(p) and target γ_d(p)+d at position p, and is asked all n questions.
    With `contexts` set there are that many of each, and only the pairs that tell mechanisms apart, unless
    `keep_ties` keeps those whose indices agree too.

    The formula holds for any α, β and γ. So `width` sets of originals, each with its own α and β, meet as
    many sets of counterfactuals, each with its own γ, and every cell is met width² times.

    With `half`, the words are those of `Builder.draw_half`.
    """
    n, rng, width, count = builder.n, builder.rng, builder.design.width, min(builder.contexts, builder.n)
    keys, targets = builder.draw(n) if half is None else builder.draw_half(half)
    alpha, beta, gamma = (np.array([rng.permutation(n) for _ in range(size)]) for size in (width, width, width * count))

    # Of four questions, one always differs from i_P, i_L and i_R.
    asked = np.array([rng.permutation(n)[:4] for _ in range(width * count)])
    originals, counterfactuals = [], []
    for at, (own, s) in enumerate(np.ndindex(width, count)):
        key_at, target_at = np.argsort(alpha[own]), np.argsort(beta[own])
        context = builder.context([keys[(k - s) % n] for k in key_at], [targets[(t - s) % n] for t in target_at])
        originals.append([builder.ask(context, group) for group in asked[at]])
        context = builder.context([keys[k] for k in gamma[at]], [targets[(k + s) % n] for k in gamma[at]])
        counterfactuals.append([builder.ask(context, group) for group in range(n)])

    original, counterfactual, p = np.indices((width * count, width * count, n)).reshape(3, -1)
    (own, a), d, key = divmod(original, count), counterfactual % count, gamma[counterfactual, p]
    i_l, i_r = alpha[own, (key + a) % n], beta[own, (key + d + a) % n]
    question = choose_question(asked[original], [p, i_l, i_r], rng)
    pairs = Pairs(np.array(originals)[original, question], np.array(counterfactuals)[counterfactual, p], p, i_l, i_r)
    keep = _separable(p, i_l, i_r, n)
    is_sifted = builder.design.contexts and not keep_ties and keep.any()
    return Pairs(*(column[keep] for column in pairs)) if is_sifted else pairs


def pair(builder: Builder, keep_ties: bool = False) -> Pairs:
    """The paper's sampling: each original has its own counterfactual, which differs from it in two swaps."""
    n, rng = builder.n, builder.rng
    cells = np.indices((n, n, n)).reshape(3, -1)
    if count := builder.design.pairs:
        kept = _separable(cells[0], cells[1], cells[2], n) | keep_ties
        by_position = cells[:, kept].reshape(3, n, -1)
        i_p = np.resize(rng.permutation(n), count)
        cells = by_position[:, i_p, rng.integers(by_position.shape[2], size=count)]
    queries = choose_question(np.tile(np.arange(n), (cells.shape[1], 1)), list(cells), rng)
    originals, counterfactuals = [], []
    for (p, lexical, reflexive), query in zip(cells.T, queries, strict=True):
        keys, targets = builder.draw(n)
        originals.append(builder.ask(builder.context(keys, targets), query))
        context = builder.context(swapped(keys, p, lexical), swapped(targets, p, reflexive))
        counterfactuals.append(builder.ask(context, p))
    return Pairs(np.array(originals), np.array(counterfactuals), *cells)


def choose_question(asked: np.ndarray, predicted: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Per row of `asked`, a random column whose group no mechanism predicts; any, if there is none."""
    free = np.all([asked != index[:, None] for index in predicted], axis=0)
    return (free + rng.random(asked.shape)).argmax(axis=1)


def swapped(items: list[T], first: int, second: int) -> list[T]:
    result = list(items)
    result[first], result[second] = items[second], items[first]
    return result


def _separable(i_p: np.ndarray, i_l: np.ndarray, i_r: np.ndarray, n: int) -> np.ndarray:
    """Three groups leave no room for four different indices, so there i_L equals i_R."""
    return (i_p != i_l) & (i_p != i_r) & ((i_l != i_r) if n > 3 else (i_l == i_r))


def patches(builder: Builder, pairs: Pairs) -> pa.Table:
    """At each layer: condition "plain" patches the model's tokens, and "offsets" each further set of the design's."""
    tables = [builder.patch(**pairs._asdict(), condition="plain")]
    for offsets in builder.design.offsets:
        if offsets != builder.dataset.prompting.offsets:
            tables.append(with_columns(tables[0], condition="offsets", positions=offsets, source_positions=offsets))
    return pa.concat_tables(tables)


def cross_cost(size: Size, keep_ties: bool = False) -> Cost:
    """Of the prompts alone, with their pairs as rows."""
    n, design, count = size.n, size.design, min(size.contexts, size.n) * size.design.width
    told_apart = (n - 1) * max(n - 2, 1) / n**2 if design.contexts and not keep_ties else 1
    tokens = count * (size.context + 4 * size.question + (size.context + n * size.question) * size.below)
    return Cost(count * (min(4, n) + n), round(count**2 * n * told_apart), tokens, size.length, not design.contexts)


def _pair_cost(size: Size) -> Cost:
    pairs = size.design.pairs or size.n**3
    return Cost(2 * pairs, pairs, pairs * size.length * (1 + size.below), size.length)


def patches_cost(size: Size, pairs: Cost) -> Cost:
    design = size.design
    spans = [-min(offsets) for offsets in {size.offsets, *design.offsets}]  # tokens that run again
    rows = pairs.rows * size.layers
    return replace(
        pairs,
        rows=rows * len(spans),
        tokens=pairs.tokens + rows * sum(spans) * size.above,
        is_exact=pairs.is_exact and not (design.offsets or design.layers),
    )


def rebinding(
    rows: Callable[[Builder, Pairs], pa.Table] = patches,
    cost: Callable[[Size, Cost], Cost] = patches_cost,
    keep_ties: bool = False,
    **options: Any,
) -> list[Kind]:
    """TargetRebind in both samplings. An experiment may make other `rows` of the same pairs."""
    return [
        Kind(
            "crossed",
            lambda builder: rows(builder, cross(builder, keep_ties)),
            lambda size: cost(size, cross_cost(size, keep_ties)),
            **options,
        ),
        Kind(
            "paired",
            lambda builder: rows(builder, pair(builder, keep_ties)),
            lambda size: cost(size, _pair_cost(size)),
            **options,
        ),
    ]
