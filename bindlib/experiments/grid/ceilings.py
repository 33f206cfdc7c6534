"""The best JSS that any model of the three indices could reach, given the noise in the cells' means."""

import numpy as np

from bindlib.analysis.cell_means import means_of
from bindlib.analysis.divergences import jsd
from bindlib.analysis.intervals import MIN_REPLICATES
from bindlib.store.runs import Run

MIN_FOR_CEILING = 2
_TRUSTED_FROM = 6  # replicates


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


def ceiling_notes(replicates: int) -> list[str]:
    """What to know about a ceiling from so many replicates."""
    if replicates >= _TRUSTED_FROM:
        return []
    return [
        f"The ceiling rests on {replicates} replicates. With fewer than {_TRUSTED_FROM} it can lie well "
        "above the true one, by more than its interval, and the gap then looks too large."
    ]
