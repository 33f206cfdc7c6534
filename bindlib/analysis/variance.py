"""How much of the variance of each candidate's logit lies with the cell, the original and the counterfactual.

Each part is a covariance between different rows that share that one thing, so noise adds nothing to it. The
variance of group means would credit every factor with some of the noise.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from bindlib.analysis.candidates import apart, candidates_of
from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.intervals import MAX_BLOCKS, block_of, jackknife
from bindlib.store.runs import Run, as_matrix, cells_of

SOURCES = ("cell", "original", "counterfactual", "rest")


def variance_shares(run: Run) -> pl.DataFrame:
    """A share is null if no two rows have that source in common, as with the prompts of a paired run."""
    n_cells, replicates = run.spec.design.n_groups**3, len(run.sources)
    by_cell = np.zeros((min(replicates, MAX_BLOCKS), 3, n_cells, len(MECHANISMS)))
    for block, _, cells, logits in _candidate_logits(run):
        by_cell[block] += _moments(cells, logits, n_cells)
    count, total, _ = by_cell.sum(axis=0)

    by_prompt = np.zeros((len(by_cell), 2, 2, len(MECHANISMS)))
    for block, rows, cells, logits in _candidate_logits(run):
        repeated = count[cells, 0] > 1
        cells, logits = cells[repeated], logits[repeated]
        residuals = logits - (total[cells] - logits) / (count[cells] - 1)  # from the cell's other rows
        for source, column in enumerate(("original_id", "counterfactual_id")):
            prompts, shared = np.unique(rows[column].to_numpy()[repeated], return_inverse=True)
            by_prompt[block, source] += _pair_products(_moments(shared, residuals, len(prompts)))

    def shares(totals: np.ndarray) -> np.ndarray:
        of_cells, of_prompts = np.split(totals, [3 * n_cells])
        return _shares(of_cells.reshape(by_cell.shape[1:]), of_prompts.reshape(by_prompt.shape[1:]))

    sums = [part.reshape(len(part), -1, len(MECHANISMS)) for part in (by_cell, by_prompt)]
    keys = pl.DataFrame({"source": SOURCES}).join(pl.DataFrame({"mechanism": list(MECHANISMS)}), how="cross")
    estimates = jackknife(np.concatenate(sums, axis=1), shares)
    return keys.with_columns(rows=int(count[:, 0].sum()), **estimates.columns())


def _candidate_logits(run: Run) -> Iterator[tuple[int, pl.DataFrame, np.ndarray, np.ndarray]]:
    """Per replicate: its block, its rows, their cells, and [row, mechanism] logits less the row's mean."""
    n = run.spec.design.n_groups
    for replicate, (_, patches) in enumerate(run.replicates()):
        if not (rows := apart(patches)).is_empty():
            logits = as_matrix(rows["logits"]).astype(np.float64)
            centred = candidates_of(rows, n).pick(logits - logits.mean(axis=1, keepdims=True))
            yield block_of(replicate, len(run.sources)), rows, cells_of(rows, n), centred


def _moments(labels: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """[count or sum or sum of squares, label, mechanism]"""
    sums = [[np.bincount(labels, column**power, size) for column in values.T] for power in range(3)]
    return np.array(sums).transpose(0, 2, 1)


def _pair_products(moments: np.ndarray) -> np.ndarray:
    """The sum of products over pairs of different rows with one label, and the number of such pairs."""
    count, total, squares = moments
    return np.stack([total**2 - squares, count * (count - 1)]).sum(axis=1)


def _shares(of_cells: np.ndarray, of_prompts: np.ndarray) -> np.ndarray:
    """[source, mechanism]"""
    count, total, squares = of_cells
    mean = total.sum(axis=0) / count.sum(axis=0)
    centred = np.stack([count, total - count * mean, squares - 2 * mean * total + count * mean**2])
    variance = centred[2].sum(axis=0) / count.sum(axis=0)
    parts = np.array([products / pairs for products, pairs in (_pair_products(centred), *of_prompts)]) / variance
    rest = 1 - parts[0] - np.nansum(parts[1:], axis=0)
    return np.vstack([parts, rest])
