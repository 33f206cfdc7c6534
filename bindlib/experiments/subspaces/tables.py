"""Search on the training replicates, and patch within what was found on the others."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from bindlib.designs.kind import Size
from bindlib.errors import BindlibError
from bindlib.experiments.subspaces.design import NEW, SEEN, TRAINING, split_of
from bindlib.experiments.subspaces.search import PART_ROWS, REST_ROWS, Draw, Search, draw_of
from bindlib.store.results import Tables
from bindlib.store.runs import Run
from bindlib.study.training import Tails

MECHANISMS = ("positional", "lexical", "reflexive")
LEARNED, MEANS, REST, WHOLE = "learned", "class means", "all but the learned", "whole state"
RANDOM, SHUFFLED, EARLY = CONTROLS = "random", "shuffled labels", "learned at ℓ/2"
TEST_ROWS = 100  # of a replicate

Bases = dict[tuple[str, str], np.ndarray]  # by mechanism and method


def onto(basis: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda difference: difference @ basis @ basis.T


def outside(basis: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda difference: difference - onto(basis)(difference)


def tabulate(run: Run, tails: Tails) -> Tables:
    spec, layer = run.spec, run.spec.layer or 0
    settings, early = run.settings, layer // 2
    replicates = zip(run.replicates(), tails([early, layer]), strict=True)
    draws = [draw_of(prompts, tail, spec.design.t_entity) for (prompts, _), tail in replicates]
    draws = [draw for draw in draws if len(draw.pairs)]
    training = [draw for draw in draws if split_of(draw.replicate) == TRAINING]
    ranks, rng = sorted(set(settings["ranks"])), np.random.default_rng(spec.seed)
    search = Search(training, layer, ranks, settings["steps"], rng)
    if ranks[-1] > (most := min(search.states.shape)):
        raise BindlibError(f"`ranks` holds {ranks[-1]}, but the training states have only {most} dimensions.")

    def learned(at_layer: int, mechanism: int, is_shuffled: bool = False) -> np.ndarray:
        return tails.kept(lambda: replace(search, layer=at_layer).learned(mechanism, is_shuffled), rng)

    bases: Bases = {}
    shuffled = learned(layer, 0, is_shuffled=True)  # with no labels it is of no mechanism, and serves all three
    for at, mechanism in enumerate(MECHANISMS):
        found = {LEARNED: learned(layer, at), MEANS: search.class_means(at), RANDOM: search.random()}
        found |= {SHUFFLED: shuffled, EARLY: learned(early, at)}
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


def further_tokens(size: Size, replicates: int) -> float:
    """Reading the states, training and testing. A row of training goes forward and back, so it counts twice."""
    settings, splits = json.loads(size.design.settings), list(map(split_of, range(replicates)))
    late, early = size.above, 1 - size.below / 2  # the shares of the blocks after ℓ, and after ℓ/2
    states = size.contexts * (replicates * (size.context + size.n * size.question) + splits.count(NEW) * size.length)
    training = 2 * settings["steps"] * (PART_ROWS + REST_ROWS) * (4 * late + 3 * early)
    ranks_tested = splits.count(NEW) * len(set(settings["ranks"])) + splits.count(SEEN)
    other_tests = 10 * splits.count(NEW) + 2 * splits.count(SEEN)
    return states + training + TEST_ROWS * (ranks_tested * (13 * late + 3 * early) + other_tests * late)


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
