"""The mean distribution of each cell (i_P, i_L, i_R), and the split of cells for fitting.

Arrays end in [answer, cell], so that numpy's inner loops run over the long axis.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bindlib.analysis.intervals import MAX_FOLDS, MIN_REPLICATES, fold_of, from_leave_outs
from bindlib.errors import BindlibError
from bindlib.store.runs import Run, as_matrix, cells_of, softmax

MIN_CELLS = 20  # leaves three each for validation and test
HELD_OUT = 0.15


@dataclass(frozen=True)
class Cells:
    """Some cells of a grid of n groups."""

    n: int
    flat: np.ndarray  # places in the flattened grid

    @cached_property
    def indices(self) -> np.ndarray:
        """[mechanism, cell]: i_P, i_L and i_R."""
        return np.array(np.unravel_index(self.flat, (self.n,) * 3))

    @cached_property
    def one_hots(self) -> np.ndarray:
        """[mechanism, answer, cell]"""
        return (self.indices[:, None] == np.arange(self.n)[:, None]).astype(np.float32)


class Split(NamedTuple):
    """Places in the flattened grid."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class Means(NamedTuple):
    """Means over each cell's rows, for a stack of samples of one grid. An empty cell holds zeros."""

    probabilities: np.ndarray  # [sample, answer, cell]
    logits: np.ndarray  # [sample, answer, cell]
    queries: np.ndarray  # [sample, answer, cell]: how often the original asked about each group
    rows: np.ndarray  # [sample, cell]

    def over(self, values: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Each sample's mean of `values` [sample, cell of `cells`], less its empty cells."""
        filled = self.rows[:, cells] > 0
        with np.errstate(invalid="ignore"):
            return (values * filled).sum(axis=-1) / filled.sum(axis=-1)


def fold_sums(run: Run) -> np.ndarray:
    """[fold, quantity, answer, cell]: the sums behind `Means`, for each fold of the jackknife."""
    n, count = run.spec.design.n_groups, len(run.sources)
    sums = np.zeros((min(count, MAX_FOLDS), 3, n, n**3))
    for replicate, (_, patches) in enumerate(run.replicates()):
        logits = as_matrix(patches["logits"])
        quantities = softmax(logits), logits, np.eye(n)[patches["i_query"].to_numpy()]
        places = (cells_of(patches, n)[:, None] + np.arange(n) * n**3).ravel()
        for total, values in zip(sums[fold_of(replicate, count)], quantities, strict=True):
            total += np.bincount(places, values.ravel(), n**4).reshape(n, -1)
    return sums


def means_of(sums: np.ndarray) -> Means:
    """From [sample, quantity, answer, cell]."""
    rows = sums[:, 2].sum(axis=1)
    probabilities, logits, queries = np.moveaxis(sums / np.maximum(rows, 1)[:, None, None], 1, 0)
    return Means(probabilities, logits, queries, rows)


def jackknife_means(sums: np.ndarray) -> Means:
    """The sample of all folds, then, if there are enough for an interval, of all but each one."""
    total = sums.sum(axis=0, keepdims=True)
    return means_of(np.concatenate([total, total - sums]) if len(sums) >= MIN_REPLICATES else total)


def estimate_of(samples: np.ndarray, bounds: tuple[float, ...] = (), **labels: Any) -> pl.DataFrame:
    """The table of a statistic, given its values on the samples of `jackknife_means` (the first axis).

    `bounds` are the least and the most that it can be.
    """
    estimate = from_leave_outs(samples[0], samples[1:] if len(samples) > 1 else samples)
    return pl.DataFrame(labels | estimate.within(*bounds).columns())


def split_cells(n: int, filled: np.ndarray, seed: int) -> Split:
    """70% of the cells that hold data for training, and 15% each for validation and test."""
    cells = np.random.default_rng(seed).permutation(np.flatnonzero(filled))
    held = round(HELD_OUT * len(cells))
    test, validation, train = np.split(cells, [held, 2 * held])
    if len(cells) < MIN_CELLS or not Cells(n, train).one_hots.any(axis=-1).all():
        raise BindlibError(
            f"Only {len(cells)} of the grid's {n**3} cells hold data, too few to fit the mixture. It needs "
            f"{MIN_CELLS} at least, and every value of i_P, i_L and i_R among the training cells. "
            "Run the whole grid."
        )
    return Split(train, validation, test)
