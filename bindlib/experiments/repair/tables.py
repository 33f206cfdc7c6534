"""Search for one gain for each circuit's heads, and test that edit on other words, another n, another task and prose.

The edit multiplies those heads' outputs at every token, so it knows nothing of a question, its answer or its position.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bindlib.analysis.criteria import middle_groups
from bindlib.analysis.effects import MECHANISMS
from bindlib.circuits.cells import Cell
from bindlib.circuits.interventions import edit_table
from bindlib.circuits.mechanisms import CHOOSING, heads_of, random_heads, search, search_tokens, shared_words
from bindlib.designs.edits import Edit, Site
from bindlib.designs.kind import Size
from bindlib.errors import NotApplicable
from bindlib.experiments.repair.design import KINDS, questions
from bindlib.experiments.repair.passages import PASSAGES
from bindlib.store.results import Tables
from bindlib.store.runs import Run, as_matrix, softmax
from bindlib.study.training import Tails
from bindlib.tasks.files import load_task

if TYPE_CHECKING:
    from bindlib.running.further import Further

NOTHING, FOUND, PREDICTED = "no edit", "found", "predicted"
CONTROLS = {FOUND: "found, on random heads", PREDICTED: "predicted, on random heads"}
WORDS, OTHER_N, OTHER_TASK, TEXT = "fresh words", "another n", "another task", "ordinary text"
# If the middle is lost because the positional signal blurs there, then this should help.
PREDICTED_GAINS = {"positional": 0.5, "lexical": 1.5, "reflexive": 1.5}

Gains = Mapping[str, float]  # by mechanism; one that is left out is 1
Heads = Mapping[str, Sequence[Cell]]


def tabulate(run: Run, tails: Tails) -> Tables:
    further, settings, n = tails.further, run.settings, _n_mended(run, tails.further)
    tests = _tests(further, run, n)
    unedited = {where: test([]) for where, test in tests.items()}  # first, since they may lack words
    found = search(further, settings["search_pairs"], settings["size"])
    heads = {name: _anywhere(heads_of(cells)) for name, cells in found.circuits.items()}

    def trial(gains: Gains) -> Run:
        design = partial(questions, half=CHOOSING, contexts=run.spec.design.contexts, groups=middle_groups(n))
        return further.run("repair-search", design, len(run.sources), scaling(heads, gains), n_groups=n)

    gains, trials = best_gains(
        [name for name in MECHANISMS if heads[name]], settings["gains"], lambda one: _answers(trial(one))
    )
    edits = {(NOTHING, 0): [], (FOUND, 0): scaling(heads, gains), (PREDICTED, 0): scaling(heads, PREDICTED_GAINS)}
    rng = np.random.default_rng(run.spec.seed)
    for draw in range(settings["controls"]):
        others = _random(heads, further.dataset.n_heads, rng)
        edits[CONTROLS[FOUND], draw] = scaling(others, gains)
        edits[CONTROLS[PREDICTED], draw] = scaling(others, PREDICTED_GAINS)
    answers, losses = [], []
    for (name, draw), some in edits.items():
        if some or name == NOTHING:
            labels = {"edit": pl.lit(name), "draw": pl.lit(draw)}
            answers += [_answers(test(some)).with_columns(test=pl.lit(at), **labels) for at, test in tests.items()]
            losses.append(_losses(further.read(PASSAGES, some)).with_columns(test=pl.lit(TEXT), **labels))
    listed = [(name, [cell.name for cell in heads[name]], gains.get(name, 1.0)) for name in MECHANISMS]
    schema = pl.Schema({"mechanism": pl.String(), "heads": pl.List(pl.String), "gain": pl.Float64()})
    return {
        "gains": pl.DataFrame(listed, schema, orient="row"),
        "edits": edit_table((name, edit) for name in (FOUND, PREDICTED) for edit in edits[name, 0]),
        "trials": trials,
        "answers": pl.concat(answers),
        "losses": pl.concat(losses),
        "shared_words": shared_words(further, [*found.runs, trial({})], [unedited[WORDS], run]),
    }


def _n_mended(run: Run, further: "Further") -> int:
    """By default twice the run's n, or as many as the words that the tokenizer leaves allow."""
    n, most = run.spec.design.n_groups, min(map(len, further.dataset.lexicon.pools)) - 1
    if not (mended := run.settings["n_mended"]) and most <= n:
        raise NotApplicable(f"The task has too few words for more than {n} groups. Set `n_mended` to fewer.")
    return mended or min(2 * n, most)


def further_tokens(size: Size, replicates: int) -> float:
    settings = json.loads(size.design.settings)
    longer = replace(size, design=size.design.changed(n_groups=settings["n_mended"] or 2 * size.n))
    own, mended = KINDS[0].cost(size).tokens, KINDS[0].cost(longer).tokens
    trials, edits = 2 + len(MECHANISMS) * len(settings["gains"]), 3 + 2 * settings["controls"]
    return search_tokens(size) + replicates * (trials * 0.75 * mended + edits * (mended + 2 * own))


def best_gains(
    mechanisms: Sequence[str], gains: Sequence[float], tried: Callable[[Gains], pl.DataFrame]
) -> tuple[Gains, pl.DataFrame]:
    """Each circuit's gains alone, and then the best of each together. It gives the best of all, and each trial.

    The best is the most accurate, since a gain can make a model surer of its answers and yet right less often. Among
    equals it has the fewest gains, and then the highest probability.
    """
    trials: list[tuple[Gains, pl.DataFrame]] = []

    def score(given: Gains) -> tuple[int, int, float]:
        if not (known := [rows for other, rows in trials if other == given]):
            trials.append((given, rows := tried(given)))
            known = [rows]
        hits, probability = known[0].select(pl.sum("hits", "probability")).row(0)
        return hits, -len(given), probability

    alone = [max([{}, *({name: gain} for gain in gains)], key=score) for name in mechanisms]
    best = max([{}, *alone, {name: gain for one in alone for name, gain in one.items()}], key=score)
    every = (
        rows.with_columns(pl.lit(given.get(name, 1.0), pl.Float64).alias(name) for name in MECHANISMS)
        for given, rows in trials
    )
    return best, pl.concat(every)


def scaling(heads: Heads, gains: Gains) -> list[Edit]:
    """A head of several circuits gets the product of their gains."""
    factors = {
        cell: prod(gain for name, gain in gains.items() if cell in heads[name])
        for some in heads.values()
        for cell in some
    }
    listed = sorted((cell.layer, factor, cell.head) for cell, factor in factors.items() if factor != 1)
    return [
        Edit(Site("heads", layer, [head for _, _, head in some]), scale=factor)
        for (layer, factor), some in groupby(listed, lambda one: one[:2])
    ]


def _anywhere(heads: Sequence[Cell]) -> list[Cell]:
    return list(dict.fromkeys(Cell(cell.kind, cell.layer, cell.head, None) for cell in heads))


def _random(heads: Heads, n_heads: int, rng: np.random.Generator) -> Heads:
    """Each head gives way to another of its layer, and to the same one in every circuit."""
    own = sorted({cell for some in heads.values() for cell in some}, key=lambda cell: (cell.layer, cell.head))
    others = dict(zip(own, random_heads(own, n_heads, rng), strict=True))
    return {name: [others[cell] for cell in some] for name, some in heads.items()}


def _tests(further: "Further", run: Run, n: int) -> dict[str, Callable[[list[Edit]], Run]]:
    settings, replicates = run.settings, len(run.sources)
    design = partial(questions, contexts=run.spec.design.contexts)
    other = load_task(settings["other_task"])
    return {
        WORDS: partial(further.run, "repair-test", design, replicates, n_groups=n),
        OTHER_N: partial(further.again, replicates),
        OTHER_TASK: partial(further.run, "repair-test", partial(design, half=None), replicates, task=other),
    }


def _answers(run: Run) -> pl.DataFrame:
    """For each replicate and position: the right answers among the `rows`, and their summed probability."""
    rows, n = run.patches, run.spec.design.n_groups
    logits, asked = as_matrix(rows["logits"]), rows["i_query"].to_numpy()
    scored = {"hits": logits.argmax(axis=1) == asked, "probability": softmax(logits)[np.arange(len(rows)), asked]}
    return (
        pl.DataFrame({"replicate": rows["replicate"], "position": asked, **scored})
        .group_by("replicate", "position")
        .agg(pl.sum("hits").cast(pl.Int64), pl.sum("probability"), rows=pl.len().cast(pl.Int64))
        .with_columns(groups=n, is_middle=pl.col("position").is_in(middle_groups(n)))
        .sort("replicate", "position")
    )


def _losses(run: Run) -> pl.DataFrame:
    """For each passage: its summed loss in nats, and its tokens."""
    loss = -pl.col("logits").list.first().cast(pl.Float64).sum()
    return run.patches.group_by("replicate", maintain_order=True).agg(loss=loss, rows=pl.len().cast(pl.Int64))
