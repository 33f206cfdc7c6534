"""The best JSS that any model of the three indices could reach, given the noise in the cells' means."""

from dataclasses import replace

import numpy as np
import polars as pl

from bindlib.analysis.cell_means import estimate_of, fold_sums, jackknife_means, means_of, split_cells
from bindlib.analysis.divergences import jsd
from bindlib.analysis.intervals import MIN_REPLICATES
from bindlib.analysis.mixture import equation_2, jss_of
from bindlib.analysis.mixture_training import train_jackknife
from bindlib.store.results import Tables
from bindlib.store.runs import Run
from bindlib.store.specs import FitSettings

MIN_FOR_CEILING = 2
_POINTS = 6
_MULTIPLES = (2, 4, 8)  # of the run's replicates, to which the curves are projected


def tabulate(run: Run, settings: FitSettings) -> Tables:
    """Each point is what a run of the first so many replicates gives; beyond the last, a projection."""
    if obstacle := obstacle_to_ceiling(run, MIN_FOR_CEILING):
        return {"noise_ceiling_notes": pl.DataFrame({"note": [obstacle]})}
    n, seed, total = run.spec.design.n_groups, run.spec.seed, len(run.sources)
    split, points = split_cells(n, np.ones(n**3), seed), []
    for count in np.unique(np.geomspace(MIN_FOR_CEILING, total, _POINTS).round().astype(int)):
        sums = fold_sums(replace(run, sources=run.sources[:count]))
        means = jackknife_means(sums)
        fit = train_jackknife(equation_2(n, settings), means, split, settings, seed)
        score = jss_of(fit.predict(split.test, means.queries), means, split.test)
        ceiling = ceilings(sums[..., split.test])
        gap, rows = ceiling - score, int(means.rows[0, split.test].sum())
        points += _point(ceiling, gap, count, rows)
    for multiple in _MULTIPLES:
        points += _point(1 - (1 - ceiling) / multiple, gap, total * multiple, None)
    return {"noise_ceiling": pl.concat(points, how="vertical_relaxed")}


def obstacle_to_ceiling(run: Run, replicates: int) -> str | None:
    """Why the spread between replicates cannot be measured, if it cannot."""
    design = run.spec.design
    if design.contexts is not None or design.pairs is not None:
        return "This needs every cell in every replicate, but the grid is a sample: unset contexts and pairs."
    if len(run.sources) < replicates:
        return f"This needs {replicates} replicates or more; the run has {len(run.sources)}."
    return None


def ceilings(sums: np.ndarray) -> np.ndarray:
    """The ceiling of each sample of `jackknife_means`, from the folds' sums over the scored cells."""
    left_out = range(len(sums) if len(sums) >= MIN_REPLICATES else 0)
    return 1 - np.array([_noise(sums), *(_noise(np.delete(sums, fold, axis=0)) for fold in left_out)])


def _noise(sums: np.ndarray) -> float:
    """The JSD between the measured means and the true ones.

    JSD is locally a squared distance, so the jackknife's variance applies: leaving out one of B folds moves
    a mean by 1 / (B - 1) of its squared error. With two folds this is a quarter of the halves' JSD.
    """
    total = sums.sum(axis=0, keepdims=True)
    moved = jsd(means_of(total - sums).probabilities, means_of(total).probabilities)
    return (len(sums) - 1) * moved.mean()


def _point(ceiling: np.ndarray, gap: np.ndarray, replicates: int, rows: int | None) -> list[pl.DataFrame]:
    curves = {"ceiling": ceiling, "equation_2": ceiling - gap, "gap": gap}
    return [
        estimate_of(values, curve=name, replicates=int(replicates), projected=rows is None, rows=rows)
        for name, values in curves.items()
    ]
