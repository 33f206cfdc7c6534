"""How many replicates would decide a check, if its true value were the one seen.

The larger run is simulated from the standard error alone. That is itself uncertain when replicates are few, so each
trial draws its own. Stored replicates stay part of the larger run, whose degrees of freedom the ten folds limit.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np

from bindlib.analysis.checks import Check, Outcome
from bindlib.analysis.intervals import MAX_FOLDS, Estimate, difference, student

CHANCE = 0.8  # the least that a size must give
MOST = 1000  # replicates. A value that needs more is as good as on its bound
_ROUND = (
    *range(4, 10),
    *(scale * step for scale in (1, 10) for step in (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)),
    MOST,
)
_TRIALS = 2000


@dataclass(frozen=True)
class Size:
    replicates: int  # in all, with those that are stored
    outcome: Outcome
    chance: float  # of that outcome


def size_for(checks: Sequence[Check], stored: Sequence[int]) -> Size | None:
    """The least round size at which checks that lean one way all come out so, taking them as independent.

    `stored` gives the replicates of their run, or of each of the two runs that they compare.
    """

    @cache
    def chance_at(replicates: int) -> float:
        return prod(chance(check, stored, replicates) for check in checks)

    sizes = [size for size in _ROUND if size > min(stored)]
    at = bisect_left(sizes, CHANCE, key=chance_at)
    return Size(sizes[at], checks[0].leaning, chance_at(sizes[at])) if at < len(sizes) else None


def chance(check: Check, stored: Sequence[int], replicates: int, widening: float = 1) -> float:
    """That it comes out as it leans, once each run has at least so many replicates.

    A run that is `widening` times as wide is a new one. Its error is taken to fall with the rows in a cell.
    """
    rng, seen = np.random.default_rng(0), check.estimate
    if seen.low == seen.high:  # No size moves an interval that has no width.
        return float(check.outcome == check.leaning)
    # Two runs that both have no spread count equally.
    variances = np.array([float(part.error) ** 2 for part in check.parts or [seen]]) + 1e-30
    errors = _error_of(seen) * np.sqrt(variances / variances.sum())
    true_over_seen = np.sqrt(seen.freedom / rng.chisquare(seen.freedom, _TRIALS))
    runs = [
        _enlarged(error, error * true_over_seen, own, max(own, replicates), widening, rng)
        for error, own in zip(errors, stored, strict=True)
    ]
    moved = difference(*runs) if check.parts else runs[0]
    found = _off_centre(moved.rescaled(1, float(seen.value)), seen)
    return float(np.mean(check.contains(found) if check.leaning == "holds" else check.excludes(found)))


def _error_of(seen: Estimate) -> float:
    """Wilson's interval may be wider than Student's, and has a width even where the replicates have no spread."""
    unit = student(np.zeros(()), np.ones(()), seen.freedom)
    return max(float(seen.error), float((seen.high - seen.low) / (unit.high - unit.low)))


def _off_centre(found: Estimate, seen: Estimate) -> Estimate:
    """Wilson's interval is not centred on its value. That offset shrinks with the square of the interval's width."""
    narrowing = np.minimum(1, (found.high - found.low) / (seen.high - seen.low))
    offset = ((seen.low + seen.high) / 2 - seen.value) * narrowing**2
    return found._replace(low=found.low + offset, high=found.high + offset)


def _enlarged(
    error: float, true_error: np.ndarray, stored: int, replicates: int, widening: float, rng: np.random.Generator
) -> Estimate:
    """For each trial, how far a run's estimate moves, with its new interval."""
    kept, folds = stored / replicates if widening == 1 else 0, min(replicates, MAX_FOLDS)
    # [fold, trial]: what new replicates add to the folds' mean, and then to each of the contrasts between folds.
    added = np.sqrt(1 - kept) * true_error * rng.standard_normal((MAX_FOLDS, _TRIALS))[:folds]
    spread = np.sqrt(np.mean((np.sqrt(kept) * error + added[1:]) ** 2, axis=0))
    return student(added[0], spread, np.asarray(folds - 1)).rescaled(np.sqrt(stored / replicates) / widening)
