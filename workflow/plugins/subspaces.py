"""Can each mechanism be moved alone, by patching a low-rank part of the last token's state? docs/subspaces.md explains.

This is a plugin like any user's, except that every study has it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from bindlib import BindlibError, plugin

MECHANISMS = ("positional", "lexical", "reflexive")
TRAINING, NEW, SEEN = "training", "new words", "seen words"
SPLITS = (TRAINING, NEW, TRAINING, SEEN)  # of the replicates, in turn
LEARNED, MEANS, REST, WHOLE = "learned", "class means", "all but the learned", "whole state"
RANDOM, SHUFFLED, EARLY = CONTROLS = "random", "shuffled labels", "learned at ℓ/2"
SPAN = 8  # random subspaces lie among this many times as many principal components as the highest rank
PART_ROWS, REST_ROWS, LEARNING_RATE = 48, 16, 0.2  # of a training step
TEST_ROWS = 100  # of a replicate

Bases = dict[tuple[str, str], np.ndarray]  # by mechanism and method


def checked(plain: Any, entry: dict[str, Any], _: Any) -> list[Any]:
    """The one run of a condition. Sizes that cannot work are refused here, before any model is loaded."""
    least = {"n_groups": 4, "replicates": len(SPLITS), "contexts": 2, "steps": 1}
    given = entry | {"n_groups": plain.n_groups, "contexts": plain.contexts or plain.n_groups}
    for key, bound in least.items():
        if given[key] < bound:
            raise BindlibError(f"`{key}` must be {bound} or more, not {given[key]}.")
    states = sum(split_of(at) == TRAINING for at in range(given["replicates"])) * given["contexts"] * plain.n_groups
    if not given["ranks"] or not all(1 <= rank <= states for rank in given["ranks"]):
        raise BindlibError(f"`ranks` must list numbers from 1 to {states}, the number of training states.")
    return [plain]


def design(builder: plugin.Builder) -> pa.Table:
    """Some contexts that bind the same words differently, each asked every question. Tests add absent answers.

    Any two prompts of the first kind form a pair, so the rows are chosen later. The one row here only names a prompt.
    """
    n, rng, is_new = builder.n, builder.rng, split_of(builder.replicate) == NEW
    (*keys, _), (*targets, absent) = builder.draw(n + 1, half=int(is_new))

    def shuffled(items: Sequence[Any]) -> list[Any]:
        return [items[at] for at in rng.permutation(n)]

    for _ in range(builder.contexts):
        context = builder.context(shuffled(keys), shuffled(targets))
        for group in range(n):
            builder.ask(context, group)
    for _ in range(builder.contexts * is_new):
        shown = shuffled([*targets[1:], absent])
        builder.ask(builder.context(shuffled(keys), shown), shown.index(absent))
    return builder.rows([0])


def cost(size: plugin.Size) -> plugin.Cost:
    return size.cost(prompts=1, rows=1)


def split_of(replicate: int) -> str:
    return SPLITS[replicate % len(SPLITS)]


@dataclass(frozen=True)
class Draw:
    """One replicate. A pair is a row of (original, counterfactual, i_p, i_l, i_r, i_query), with -1 for no group."""

    replicate: int
    tail: plugin.Tail
    classes: Sequence[tuple[list[Any], ...]]  # for each prompt with no absent answer: what each mechanism would carry
    tokens: np.ndarray  # [prompt, group]
    pairs: np.ndarray  # whose four indices differ
    lacking: np.ndarray  # pairs whose counterfactual has an absent answer

    def logits(self, layer: int, pairs: np.ndarray, part: Callable[[Any], Any], like: Any = np.asarray) -> Any:
        """Of the original's candidates and the counterfactual's answer, with a `part` of the difference patched."""
        (original, counterfactual, i_p), states = pairs.T[:3], like(self.tail.states(layer))
        tokens = np.c_[self.tokens[original], self.tokens[counterfactual, i_p]]
        return self.tail.logits(
            layer, states[original] + part(states[counterfactual] - states[original]), original, tokens
        )


def draw_of(prompts: pl.DataFrame, tail: plugin.Tail, t_entity: int) -> Draw:
    groups, asked = prompts["groups"].to_list(), prompts["query_group"].to_list()
    targets = [[group[t_entity - 1] for group in some] for some in groups]
    keys = [[[*group[: t_entity - 1], *group[t_entity:]] for group in some] for some in groups]
    plain = [at for at, words in enumerate(targets) if set(words) == set(targets[0])]

    def pair(original: int, counterfactual: int) -> list[int]:
        key, answer = keys[counterfactual][i_p := asked[counterfactual]], targets[counterfactual][i_p]
        i_r = targets[original].index(answer) if answer in targets[original] else -1
        return [original, counterfactual, i_p, keys[original].index(key), i_r, asked[original]]

    every = (pair(original, counterfactual) for original in plain for counterfactual in range(len(groups)))
    pairs = np.array([one for one in every if len(set(one[2:])) == 4]).reshape(-1, 6)
    classes = [([asked[at]], keys[at][asked[at]], [targets[at][asked[at]]]) for at in plain]
    tokens, is_lacking = np.array(prompts["candidate_ids"].to_list()), pairs[:, 4] < 0
    return Draw(prompts["replicate"][0], tail, classes, tokens, pairs[~is_lacking], pairs[is_lacking])


@dataclass(frozen=True)
class Search:
    """For subspaces of the state at one layer. A basis is [hidden, rank], and its first k columns serve for rank k."""

    draws: list[Draw]
    layer: int
    ranks: list[int]
    steps: int
    rng: np.random.Generator

    @property
    def states(self) -> np.ndarray:
        states = np.vstack([draw.tail.states(self.layer)[: len(draw.classes)] for draw in self.draws])
        return states - states.mean(axis=0)

    def random(self) -> np.ndarray:
        """Among the directions in which the states vary most, since one drawn from all would catch next to nothing."""
        span = np.linalg.svd(self.states, full_matrices=False)[2][: SPAN * max(self.ranks)].T
        return span @ np.linalg.qr(self.rng.normal(size=(span.shape[1], max(self.ranks))))[0].astype(np.float32)

    def class_means(self, mechanism: int, is_shuffled: bool = False) -> np.ndarray:
        """The principal directions of a signal's class means, adjusted for the other two signals by least squares."""
        classes, blocks = [own for draw in self.draws for own in draw.classes], []
        for signal in zip(*classes, strict=True):
            names = sorted({name for own in signal for name in own})
            blocks.append(np.array([[name in own for name in names] for own in signal], np.float32))
        blocks = [block - block.mean(axis=0) for block in blocks]
        states = self.rng.permutation(self.states) if is_shuffled else self.states
        effects = np.linalg.lstsq(np.hstack(blocks), states, rcond=1e-4)[0]
        own = np.split(effects, np.cumsum([block.shape[1] for block in blocks]))[mechanism]
        _, sizes, directions = np.linalg.svd(blocks[mechanism] @ own, full_matrices=False)
        return directions[sizes > 1e-4 * sizes[0]][: max(self.ranks)].T

    def learned(self, mechanism: int, is_shuffled: bool = False) -> np.ndarray:
        """Distributed alignment search, from the class means. Each row trains one of the ranks."""
        import torch

        start = np.hstack([self.class_means(mechanism, is_shuffled), self.random()])[:, : max(self.ranks)]
        weights = torch.tensor(np.linalg.qr(start)[0], requires_grad=True)
        optimizer = torch.optim.Adam([weights], LEARNING_RATE / len(start) ** 0.5)  # a share of a typical weight
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps)
        for step in range(self.steps):
            loss = self._loss(self.draws[step % len(self.draws)], torch.linalg.qr(weights)[0], mechanism, is_shuffled)
            (weights.grad,) = torch.autograd.grad(loss, weights)
            optimizer.step()
            schedule.step()
        return np.linalg.qr(weights.detach().numpy())[0]

    def _loss(self, draw: Draw, basis: Any, mechanism: int, is_shuffled: bool) -> Any:
        """Patching the part should give the mechanism's candidate, and patching the rest should not."""
        import torch

        rows, n = PART_ROWS + REST_ROWS, draw.tokens.shape[1]
        contexts = draw.pairs[:, 0] // n  # of the originals: a step takes two, so that it reads few keys
        pairs = self.rng.choice(draw.pairs[np.isin(contexts, self.rng.choice(contexts, 2))], rows)
        wanted = (pairs[:, 5] + self.rng.integers(1, n, rows)) % n if is_shuffled else pairs[:, 2 + mechanism]
        kept = torch.from_numpy(np.arange(basis.shape[1]) < self.rng.choice(self.ranks, (rows, 1)))

        def part(difference: Any) -> Any:
            inside = (difference @ basis * kept) @ basis.T
            return torch.cat([inside[:PART_ROWS], (difference - inside)[PART_ROWS:]])

        scores = draw.logits(self.layer, pairs, part, torch.from_numpy)[:, :n].log_softmax(1)
        is_wanted = torch.from_numpy(np.arange(n) == wanted[:, None])
        others = scores.masked_fill(is_wanted, -torch.inf).logsumexp(1)
        return -(scores[is_wanted][:PART_ROWS].sum() + others[PART_ROWS:].sum()) / rows


def onto(basis: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda difference: difference @ basis @ basis.T


def outside(basis: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda difference: difference - onto(basis)(difference)


def study(run: plugin.Run, tails: Callable[[Sequence[int]], list[plugin.Tail]]) -> dict[str, pl.DataFrame]:
    spec, layer = run.spec, run.spec.layer or 0
    settings, early = json.loads(spec.design.settings), layer // 2
    replicates = zip(run.replicates(), tails([early, layer]), strict=True)
    draws = [draw_of(prompts, tail, spec.design.t_entity) for (prompts, _), tail in replicates]
    draws = [draw for draw in draws if len(draw.pairs)]
    training = [draw for draw in draws if split_of(draw.replicate) == TRAINING]
    ranks, rng = sorted(set(settings["ranks"])), np.random.default_rng(spec.seed)
    search = Search(training, layer, ranks, settings["steps"], rng)
    if ranks[-1] > (most := min(search.states.shape)):
        raise BindlibError(f"`ranks` holds {ranks[-1]}, but the training states have only {most} dimensions.")
    bases: Bases = {}
    shuffled = search.learned(0, is_shuffled=True)  # with no labels it is of no mechanism, and serves all three
    for at, mechanism in enumerate(MECHANISMS):
        found = {LEARNED: search.learned(at), MEANS: search.class_means(at), RANDOM: search.random()}
        found |= {SHUFFLED: shuffled, EARLY: replace(search, layer=early).learned(at)}
        bases |= {(mechanism, method): basis for method, basis in found.items()}
    tests = [
        replace(draw, pairs=rng.permutation(draw.pairs)[:TEST_ROWS], lacking=rng.permutation(draw.lacking)[:TEST_ROWS])
        for draw in draws
        if split_of(draw.replicate) != TRAINING
    ]
    new = [draw for draw in tests if split_of(draw.replicate) == NEW]
    stored = [
        {
            "mechanism": mechanism,
            "method": method,
            "layer": early if method == EARLY else layer,
            "basis": basis.T.tolist(),
        }
        for (mechanism, method), basis in bases.items()
    ]
    return {
        "bases": pl.DataFrame(stored).cast({"basis": pl.List(pl.List(pl.Float32))}),
        "interchanges": pl.concat(table for draw in tests for table in interchanges(draw, bases, ranks, layer, early)),
        "copies": pl.concat(table for draw in new if len(draw.lacking) for table in copies(draw, bases, layer)),
        "two_at_once": pl.concat(table for draw in new for table in two_at_once(draw, bases, layer)),
        "angles": pl.DataFrame(angles(bases, ranks)),
    }


def interchanges(draw: Draw, bases: Bases, ranks: list[int], layer: int, early: int) -> Iterator[pl.DataFrame]:
    """For each patch: whether the mechanism's candidate wins, and how far its logit and the other two's rise."""

    def centred(at: int, part: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        logits = np.asarray(draw.logits(at, draw.pairs, part))[:, :-1]
        return logits - logits.mean(axis=1, keepdims=True)

    def table(logits: np.ndarray, mechanism: str, method: str, rank: int) -> pl.DataFrame:
        wanted = draw.pairs[:, 2 + MECHANISMS.index(mechanism)]
        rows = {"i_p": draw.pairs[:, 2], "hit": logits.argmax(axis=1) == wanted}
        rises = np.take_along_axis(logits - clean, draw.pairs[:, 2:5], axis=1)
        rows["rise"] = rises[:, MECHANISMS.index(mechanism)]
        rows["others"] = (rises.sum(axis=1) - rows["rise"]) / 2
        labels = {"words": split, "mechanism": mechanism, "method": method, "rank": rank}
        return pl.DataFrame({"replicate": draw.replicate, **labels, **rows, "count": 1})

    clean, whole, split = centred(layer, np.zeros_like), centred(layer, np.asarray), split_of(draw.replicate)
    for rank in ranks if split == NEW else ranks[-1:]:
        shuffled = centred(layer, onto(bases[MECHANISMS[0], SHUFFLED][:, :rank]))
        for (mechanism, method), basis in bases.items():
            at = early if method == EARLY else layer
            yield table(shuffled if method == SHUFFLED else centred(at, onto(basis[:, :rank])), mechanism, method, rank)
            if method == LEARNED:
                yield table(centred(layer, outside(basis[:, :rank])), mechanism, REST, rank)
                yield table(whole, mechanism, WHOLE, rank)


def copies(draw: Draw, bases: Bases, layer: int) -> Iterator[pl.DataFrame]:
    """Whether an answer that the original lacks beats every candidate. A pointer cannot make it do so."""
    parts: dict[str, Any] = {mechanism: onto(bases[mechanism, LEARNED]) for mechanism in MECHANISMS}
    parts[WHOLE], parts["nothing"] = np.asarray, np.zeros_like
    for patched, part in parts.items():
        logits = np.asarray(draw.logits(layer, draw.lacking, part))
        hit = logits.argmax(axis=1) == logits.shape[1] - 1
        yield pl.DataFrame({"replicate": draw.replicate, "patched": patched, "hit": hit, "count": 1})


def two_at_once(draw: Draw, bases: Bases, layer: int) -> Iterator[pl.DataFrame]:
    """Two subspaces point at the counterfactual's groups, and the third still at the original's: a cell of the grid."""
    for two in combinations(range(len(MECHANISMS)), 2):
        joint, sizes, _ = np.linalg.svd(np.hstack([bases[MECHANISMS[at], LEARNED] for at in two]), full_matrices=False)
        logits = draw.logits(layer, draw.pairs, onto(joint[:, sizes > 1e-4]))[:, :-1]
        cell = {name: draw.pairs[:, 2 + at if at in two else 5] for at, name in enumerate(("i_p", "i_l", "i_r"))}
        patched = " + ".join(MECHANISMS[at] for at in two)
        yield pl.DataFrame(
            {"replicate": draw.replicate, "patched": patched, **cell, "measured": logits.softmax(1).tolist()}
        )


def angles(bases: Bases, ranks: list[int]) -> Iterator[dict[str, Any]]:
    """The principal angles, in degrees."""
    compared = {f"{one} and {other}": (one, other, LEARNED) for one, other in combinations(MECHANISMS, 2)}
    for name, (one, other, method) in (compared | {"two at random": (*MECHANISMS[:2], RANDOM)}).items():
        for rank in ranks:
            cosines = np.linalg.svd(bases[one, method][:, :rank].T @ bases[other, method][:, :rank], compute_uv=False)
            degrees = np.degrees(np.arccos(cosines.clip(0, 1)))
            yield {"between": name, "rank": rank, "value": float(degrees.mean()), "smallest": float(degrees.min())}


def plot(results: list[plugin.Result]) -> plugin.Chart:
    def mixture_of(result: plugin.Result) -> pl.DataFrame | None:
        fitted = (other for other in results if len(other.tables.get("mixture_cells", ())))
        return next((other.tables["mixture_cells"] for other in fitted if condition(other) == condition(result)), None)

    def condition(result: plugin.Result) -> tuple[Any, ...]:
        return result.model, result.task, result.design.t_entity, result.design.n_groups

    own = [result for result in results if result.experiment == "subspaces"]
    return plugin.chart_each(own, lambda result: panel(result, mixture_of(result)))


def panel(result: plugin.Result, mixture: pl.DataFrame | None) -> plugin.Panel:
    tables, rows = result.tables, result.tables["interchanges"]
    top, keys = rows["rank"].max(), ["words", "mechanism", "method", "rank"]
    by_rank, by_position = hits(rows, keys), hits(rows.filter(words=NEW, rank=top), [*keys, "i_p"])
    by_position = by_position.filter(~pl.col("method").is_in(CONTROLS))
    lacking = hits(tables["copies"], ["patched"]).with_columns(source=pl.lit("measured"))
    unsure = dict.fromkeys(("low", "high"), pl.lit(None, pl.Float64))
    apart = tables["angles"].with_columns(source=pl.lit("measured"), **unsure)
    subplots = [
        *(
            plugin.curves(f"{name}{detail}", table.filter(mechanism=name), x, "method", "interchange accuracy")
            for table, x, detail in ((by_rank.filter(words=NEW), "rank", ""), (by_position, "i_p", f", rank {top!s}"))
            for name in MECHANISMS
        ),
        plugin.bars(f"angles, rank {top!s}", apart.filter(rank=top), "between", "source", "mean angle (°)"),
        plugin.bars("an answer that the original lacks", lacking, "patched", "source", "share in which it wins"),
    ]
    if mixture is not None:
        for (patched,), table in beside_mixture(tables["two_at_once"], mixture).group_by(
            "patched", maintain_order=True
        ):
            subplots.append(plugin.bars(str(patched), table, "group of", "source", "mean probability"))
    drawn = plugin.arranged(subplots)
    rises = {
        name: plugin.ratio(rows.filter(rank=top), keys, name, "count").drop(name).with_columns(panel=pl.lit(name))
        for name in ("rise", "others")
    }
    undrawn = by_rank.filter(words=SEEN).with_columns(panel=pl.lit(SEEN)), apart.filter(pl.col("rank") != top)
    data = plugin.labelled(result, pl.concat([drawn.data, *undrawn, *rises.values()], how="diagonal_relaxed"))
    notes = ["No mixture is shown: that takes a whole grid of this condition."] if mixture is None else []
    return replace(drawn, data=data, text=summary(by_rank.filter(rank=top), *rises.values()), notes=notes)


def hits(rows: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    return plugin.shares(rows, [True], by, of="hit").drop("hit")


def beside_mixture(rows: pl.DataFrame, mixture: pl.DataFrame) -> pl.DataFrame:
    """The mean probability of each mechanism's group. The one that is not patched points at the original's answer."""
    cell = ["i_p", "i_l", "i_r"]
    rows = rows.join(mixture.select(*cell, mixture="predicted"), on=cell)
    parts = (
        rows.select(
            "replicate", "patched", count=1, source=pl.lit(source), p=pl.col(source).list.get(pl.col(index))
        ).with_columns(pl.col("p").cast(pl.Float64), pl.lit(name).alias("group of"))
        for source in ("measured", "mixture")
        for name, index in zip(MECHANISMS, cell, strict=True)
    )
    return plugin.ratio(pl.concat(parts), ["patched", "group of", "source"], "p", "count").drop("p")


def summary(accuracy: pl.DataFrame, *rises: pl.DataFrame) -> plugin.Text:
    columns = [accuracy.filter(words=NEW), accuracy.filter(words=SEEN), *(table.filter(words=NEW) for table in rises)]
    rows = [
        [name, method, *("".join(plugin.hover(table.filter(mechanism=name, method=method), None)) for table in columns)]
        for name in MECHANISMS
        for method in (WHOLE, LEARNED, MEANS, REST, *CONTROLS)
    ]
    measures = "Accuracy, new words", "Seen words", "Rise of its logit", "Of the other two's"
    return plugin.Text(["Mechanism", f"Patch, at rank {accuracy['rank'][0]}", *measures], rows)


EXPERIMENT = plugin.Experiment(
    "subspaces",
    settings={"replicates": 16, "contexts": 6, "ranks": [1, 4, 8, 16, 32], "steps": 80},
    inherits=lambda config: {"n_groups": [min(10, max(4, config.study.n_groups))]},
    design=design,
    cost=cost,
    variants=checked,
    figures=[
        plugin.Figure(
            "subspaces",
            "Subspaces",
            """
            Only a part of the last token's state at ℓ is patched: a subspace of low rank, sought for each mechanism.
            The interchange accuracy is the share of such patches after which that mechanism's candidate wins. It is
            measured on replicates and words that the search never saw, by rank and then by i_P. A mechanism can be
            moved alone as far as the learned subspace lies above the three controls, and patching all but that subspace
            lies below the whole state. Class means have fewer dimensions than there are classes.

            The angles are the mean principal angles between the learned subspaces, and have no interval. If an answer
            that the original lacks wins, the subspace carries that answer itself, and no pointer to it. In the last
            panels two subspaces are patched while the third still points at the original's answer, beside what the
            fitted mixture predicts for that cell. Intervals are over the test replicates, and leave out the search's
            own randomness.
            """,
            plot=plot,
            tables=[plugin.Analysis(study, uses_model=True)],
            also={"grid": [plugin.MIXTURE]},
            category="Beyond the paper",
            rank=340,
        )
    ],
)
