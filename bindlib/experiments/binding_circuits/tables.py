"""Find the three circuits, join each by paths, and test them on other words: patched at once, and ablated."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bindlib.analysis.effects import MECHANISMS
from bindlib.circuits.cells import Cell
from bindlib.circuits.edges import edges_between
from bindlib.circuits.mechanisms import (
    CHOOSING,
    CLEAN,
    HELD_OUT,
    heads_of,
    mean_lifts,
    patched,
    places,
    random_heads,
    search,
    search_tokens,
    shared_words,
)
from bindlib.designs.builder import Builder
from bindlib.designs.kind import Size
from bindlib.experiments.binding_circuits.ablation import ablating, counts, means_of, require_one_layout
from bindlib.experiments.binding_circuits.design import KINDS
from bindlib.store.results import Tables
from bindlib.store.runs import Run
from bindlib.study.training import Tails

if TYPE_CHECKING:
    from bindlib.running.further import Further

WHOLE, CIRCUIT, HEADS, RANDOM = "the state at ℓ", "the circuit", "its heads", "random heads"
_PATH_PAIRS = 10  # there are far more paths than nodes

Sets = list[tuple[str, str, list[Cell]]]  # a mechanism, which of its sets of nodes this is, and the nodes


def tabulate(run: Run, tails: Tails) -> Tables:
    further, settings = tails.further, run.settings
    require_one_layout(run)
    found, rng, sets = (
        search(further, settings["search_pairs"], settings["size"]),
        np.random.default_rng(run.spec.seed),
        Sets(),
    )
    for mechanism, cells in found.circuits.items():
        heads = heads_of(cells)
        controls = [(RANDOM, random_heads(heads, further.dataset.n_heads, rng)) for _ in range(settings["controls"])]
        sets += [(mechanism, name, some) for name, some in ((CIRCUIT, cells), (HEADS, heads), *controls) if some]
    strongest = {mechanism: cells[: settings["joined"]] for mechanism, cells in found.circuits.items()}
    return {
        "estimates": found.estimates,
        "nodes": found.nodes,
        "lifts": found.lifts,
        "edges": _edges(further, strongest, min(settings["search_pairs"], _PATH_PAIRS)),
        "joint": _joint(further, sets, 2 * settings["search_pairs"]),
        "ablated": _ablated(further, run, sets),
        "positions": _positions(further),
        "shared_words": pl.DataFrame({"role": shared_words(further, run.spec.design.n_groups)}, {"role": pl.String}),
    }


def further_tokens(size: Size, replicates: int) -> float:
    """If every circuit has heads and MLPs, some of them at an entity."""
    settings = json.loads(size.design.settings)
    pairs, sets = settings["search_pairs"], len(MECHANISMS) * (2 + settings["controls"])
    paths = min(pairs, _PATH_PAIRS) * (2 + len(MECHANISMS) * settings["joined"] ** 2 / 16)
    passes = paths + 2 * pairs * (2.5 + sets / 3)
    return search_tokens(size) + passes * size.length + sets * replicates * KINDS[0].cost(size).tokens


def _edges(further: "Further", circuits: dict[str, list[Cell]], pairs: int) -> pl.DataFrame:
    """Each path's lift of its circuit's answer."""
    builder, listed, patches = Builder(further.dataset, 0), [], dict[str, list[Cell]]()
    prompt = builder.ask(builder.context(*builder.draw(builder.n)), 0)
    for mechanism, cells in circuits.items():
        for edge in edges_between(cells, [builder.paired(prompt, None)]):
            receiver = "logits" if edge.receiver is None else cells[edge.receiver].name
            patches[name := str(len(patches))] = [edge.cell]
            listed.append((name, mechanism, cells[edge.sender].name, receiver, edge.input))
    edges = pl.DataFrame(
        listed, dict.fromkeys(("patch", "answer", "sender", "receiver", "input"), pl.String), orient="row"
    )
    lifts = mean_lifts(patched(further, "circuit-paths", CHOOSING, pairs, patches))
    edges = (
        edges.join(lifts, on=["patch", "answer"], maintain_order="left").drop("patch").rename({"answer": "mechanism"})
    )
    return edges.sort(pl.col("value").abs(), descending=True, maintain_order=True)


def _joint(further: "Further", sets: Sets, pairs: int) -> pl.DataFrame:
    """For each held-out pair and each set of nodes, as `patched` gives them."""
    dataset = further.dataset
    whole = [Cell("residual", dataset.layer or 0, None, offset) for offset in dataset.prompting.offsets]
    sets = [*((mechanism, WHOLE, whole) for mechanism in MECHANISMS), *sets]
    patches = {_key(cells): cells for _, _, cells in sets}
    rows = patched(
        further,
        "circuit-test",
        HELD_OUT,
        pairs,
        patches,
        {_key(cells) for _, name, cells in sets if name in (WHOLE, CIRCUIT)},
    )
    listed = [(CLEAN, mechanism, CLEAN) for mechanism in MECHANISMS]
    listed += [(_key(cells), mechanism, name) for mechanism, name, cells in sets]
    named = pl.DataFrame(listed, ["patch", "mechanism", "patched"], orient="row")
    return named.join(rows, on="patch", maintain_order="left_right").drop("patch")


def _ablated(further: "Further", run: Run, sets: Sets) -> pl.DataFrame:
    means, parts = means_of(further, [cell for _, _, cells in sets for cell in cells]), []
    for mechanism, name, cells in [*((mechanism, CLEAN, []) for mechanism in MECHANISMS), *sets]:
        edits = ablating(cells, means, further.dataset.n_heads)
        found = counts(further.again(len(run.sources), edits) if edits else run)
        parts.append(found.with_columns(mechanism=pl.lit(mechanism), ablated=pl.lit(name)))
    return pl.concat(parts)


def _key(cells: Sequence[Cell]) -> str:
    """Equal sets, such as a circuit without an MLP and its heads, are patched once."""
    return ", ".join(sorted(f"{cell.kind} {cell.name}" for cell in cells))


def _positions(further: "Further") -> pl.DataFrame:
    """Each place in its order, with its tokens in one prompt."""
    builder = Builder(further.dataset, 0)
    prompts = builder.paired(builder.ask(builder.context(*builder.draw(builder.n)), 0), None)
    names = places(further)
    tokens = [prompts.tokenization.text([prompts.original[at] for at in prompts.marks[name][0]]) for name in names]
    return pl.DataFrame({"position": names, "token": tokens})
