"""How much of the variance of each candidate's logit lies with the cell, its word, and the two prompts.

Each part is a covariance between different rows that share that one thing, so noise adds nothing to it. The
variance of group means would credit every factor with some of the noise.

Rows that share a prompt do not have their words at random: in a crossed run, one counterfactual meets the same
reflexive word in every original, and never the same positional one. So such a pair of rows is compared with unrelated
pairs that are alike in that respect. Otherwise a liking for some words would give the counterfactual a negative share.

Every term is a mean over pairs or triples of different folds of replicates. No fold is multiplied by itself,
which would bias the product, and the jackknife leaves a fold out of all the terms that it enters.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from bindlib.analysis.candidates import apart, candidates_of
from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.intervals import MAX_FOLDS, fold_of, from_leave_outs
from bindlib.store.runs import Run, as_matrix, cells_of

SOURCES = ("cell", "word", "original", "counterfactual", "rest")

# Three kinds of pairs of rows in one replicate. Each is counted as the pairs that agree in some columns (+1),
# minus those that agree in more (−1).
_PAIRS = [
    # the same original, and counterfactuals of different contexts
    {("original_id",): 1, ("original_id", "counterfactual_context"): -1},
    # the same counterfactual, and originals of different contexts
    {("counterfactual_id",): 1, ("counterfactual_id", "original_context"): -1},
    # unrelated: no context in common
    {
        ("replicate",): 1,
        ("original_context",): -1,
        ("counterfactual_context",): -1,
        ("original_context", "counterfactual_context"): 1,
    },
]


@dataclass(frozen=True)
class _Rows:
    """One replicate's rows whose four indices differ."""

    fold: int
    prompts: pl.DataFrame  # the columns of `_PAIRS`
    cells: np.ndarray
    words: np.ndarray  # [row, mechanism]: the candidates' tokens
    logits: np.ndarray  # [row, mechanism]: the candidates', minus the row's mean


def variance_shares(run: Run) -> pl.DataFrame:
    """A share is null if no two rows have that source in common, as with the prompts of a paired run."""
    n_cells, folds = run.spec.design.n_groups**3, min(len(run.sources), MAX_FOLDS)
    by_cell = np.zeros((3, folds, n_cells, len(MECHANISMS)))  # counts, sums, and sums of squares
    for rows in _replicates(run):
        for power, sums in enumerate(by_cell):
            np.add.at(sums[rows.fold], rows.cells, rows.logits**power)
    count, total, _ = by_cell
    filled, means = count > 0, total / np.maximum(count, 1)

    # [kind of pair, any or of one word, products or their number, fold of the rows, folds of two means, mechanism]
    by_pair = np.zeros((len(_PAIRS), 2, 2, folds, folds, folds, len(MECHANISMS)))
    for rows in _replicates(run):
        known = filled[:, rows.cells] & (np.arange(folds) != rows.fold)[:, None, None]
        residuals = np.stack([(rows.logits - means[:, rows.cells]) * known, known])
        for kind, signs in enumerate(_PAIRS):
            for columns, sign in signs.items():
                keys, (of_any, of_one_word) = rows.prompts.select(columns), by_pair[kind, :, :, rows.fold]
                of_any += sign * _products(residuals, keys)
                for at, words in enumerate(rows.words.T):
                    of_one_word[..., [at]] += sign * _products(residuals[..., [at]], keys.with_columns(word=words))

    def shares(kept: np.ndarray) -> np.ndarray:
        return _shares(by_cell[:, kept], by_pair.take(kept, 3).take(kept, 4).take(kept, 5))

    every = np.arange(folds)
    estimates = from_leave_outs(shares(every), np.array([shares(np.delete(every, fold)) for fold in every]))
    keys = pl.DataFrame({"source": SOURCES}).join(pl.DataFrame({"mechanism": list(MECHANISMS)}), how="cross")
    return keys.with_columns(rows=int(count[..., 0].sum()), **estimates.columns())


def _replicates(run: Run) -> Iterator[_Rows]:
    n = run.spec.design.n_groups
    for replicate, (prompts, patches) in enumerate(run.replicates()):
        if (rows := apart(patches)).is_empty():
            continue
        contexts = prompts.select(pl.first("prompt_id").over("groups")).to_series()
        shared = rows.select("replicate", "original_id", "counterfactual_id").with_columns(
            pl.col(f"{side}_id").replace_strict(prompts["prompt_id"], contexts).alias(f"{side}_context")
            for side in ("original", "counterfactual")
        )
        logits = as_matrix(rows["logits"]).astype(np.float64)
        scored = rows.join(prompts, left_on="original_id", right_on="prompt_id", maintain_order="left")["candidate_ids"]
        words, centred = map(
            candidates_of(rows, n).pick, (as_matrix(scored), logits - logits.mean(axis=1, keepdims=True))
        )
        yield _Rows(fold_of(replicate, len(run.sources)), shared, cells_of(rows, n), words, centred)


def _products(values: np.ndarray, keys: pl.DataFrame) -> np.ndarray:
    """[quantity, fold, row, mechanism] → [quantity, fold, fold, mechanism], over pairs of rows with equal keys."""
    labels = keys.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy()
    order = np.argsort(labels, kind="stable")
    sums = np.add.reduceat(values[:, :, order], np.unique(labels[order], return_index=True)[1], axis=2)
    return np.einsum("qsgm,qtgm->qstm", sums, sums, optimize=True)


def _shares(by_cell: np.ndarray, by_pair: np.ndarray) -> np.ndarray:
    """[source, mechanism]"""
    count, total, squares = by_cell

    def across_blocks(sums: np.ndarray) -> np.ndarray:
        return sums.sum(axis=0) ** 2 - (sums**2).sum(axis=0)

    with np.errstate(divide="ignore", invalid="ignore"):
        squared_mean = across_blocks(total.sum(axis=1)) / across_blocks(count.sum(axis=1))
        variance = squares.sum(axis=(0, 1)) / count.sum(axis=(0, 1)) - squared_mean
        cell = across_blocks(total).sum(axis=0) / across_blocks(count).sum(axis=0) - squared_mean
        of_any, of_one_word = np.einsum("kwqbstm,st->wqkm", by_pair, 1 - np.eye(len(count)))
        products, pairs = np.stack([of_one_word, of_any - of_one_word], axis=1)  # [one word or two, kind, mechanism]
        unrelated = products[:, -1:] / pairs[:, -1:]
        expected = np.where(pairs > 0, pairs * unrelated, 0)
        original, counterfactual, _ = (products - expected).sum(axis=0) / pairs.sum(axis=0)
        word = unrelated[0, 0] - products[:, -1].sum(axis=0) / pairs[:, -1].sum(axis=0)
        parts = np.array([cell, word, original, counterfactual]) / variance
    parts[~np.isfinite(parts)] = np.nan
    is_shared = (by_pair[:2, 0, 1] > 0).any(axis=(1, 2, 3))  # otherwise a prompt's part stays in the rest
    return np.vstack([parts, 1 - parts[:2].sum(axis=0) - np.where(is_shared, parts[2:], 0).sum(axis=0)])
