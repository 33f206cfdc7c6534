"""A stated size is put to the test: runs are drawn, enlarged to it, and judged by the scorecard's own intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np
import pytest

from bindlib.analysis.checks import Check
from bindlib.analysis.intervals import as_share, difference, jackknife, student
from bindlib.analysis.sizes import CHANCE, MOST, chance, size_for

TRIALS, ROWS = 300, 40


@dataclass(frozen=True)
class Run:
    """Its first replicates have exactly the true mean, since a size is stated for an effect of the size seen."""

    stored: int
    first: Callable
    further: Callable
    estimate: Callable


def normal(mean, spread, stored):
    def first(rng):
        drawn = rng.normal(0, spread, stored)
        return mean + drawn - drawn.mean()

    def estimate(values):
        return jackknife(np.column_stack([values, np.ones(len(values))]), lambda total: total[0] / total[1])

    return Run(stored, first, lambda rng, count: rng.normal(mean, spread, count), estimate)


def shares(mean, stored, likeness=1e-6):
    """Hits among a replicate's rows, which are correlated by `likeness`."""

    def further(rng, count):
        return rng.binomial(ROWS, rng.beta(mean / likeness, (1 - mean) / likeness, count))

    def first(rng):
        drawn = further(rng, (1000, stored))
        return drawn[drawn.sum(axis=1) == round(mean * ROWS * stored)][0]

    def estimate(hits):
        return as_share(normal(0, 0, 0).estimate(hits / ROWS), ROWS * len(hits))

    return Run(stored, first, further, estimate)


def check_of(runs, values, above, below):
    parts = tuple(run.estimate(own) for run, own in zip(runs, values, strict=True))
    if len(parts) == 1:
        return Check("", parts[0], above, below)
    return Check("", difference(*parts), above, below, parts=parts)


CASES = {
    "three replicates": ([normal(0.08, 0.05, 3)], 0.05, inf, "holds"),
    "a few more": ([normal(0.09, 0.05, 5)], 0.05, inf, "holds"),
    "far beyond ten folds": ([normal(0.04, 0.03, 12)], 0.05, inf, "fails"),
    "a share of independent rows": ([shares(0.55, 4)], 0.5, inf, "holds"),
    "a small share of rows that are alike": ([shares(0.075, 6, 0.03)], 0.1, inf, "fails"),
    "two runs of unequal size and spread": ([normal(0.3, 0.08, 4), normal(0.21, 0.04, 8)], 0.05, inf, "holds"),
    "two shares within a range": ([shares(0.4, 4, 0.03), shares(0.4, 4, 0.03)], -0.1, 0.1, "holds"),
    "beyond a range": ([normal(-0.13, 0.06, 6)], -0.1, 0.1, "fails"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_stated_size_decides_about_as_often_as_is_stated(case):
    (runs, above, below, outcome), rng = CASES[case], np.random.default_rng(0)
    stated, decided = [], []
    while len(stated) < TRIALS:
        values = [run.first(rng) for run in runs]
        check = check_of(runs, values, above, below)
        if check.outcome == "undecided" and (size := size_for([check], [run.stored for run in runs])):
            more = [run.further(rng, max(size.replicates - run.stored, 0)) for run in runs]
            enlarged = check_of(runs, map(np.concatenate, zip(values, more, strict=True)), above, below)
            assert size.outcome == outcome and size.chance >= CHANCE
            stated.append(size.chance)
            decided.append(enlarged.outcome == outcome)
    # The trials' standard error is 0.02. For two small runs Welch's degrees of freedom err low, and so the size high.
    assert -0.05 < np.mean(decided) - np.mean(stated) < (0.07 if len(runs) == 1 else 0.1)


def seen(value, error, freedom=5, below=inf):
    return Check("", student(*np.array([value, error, freedom])), 0.05, below)


def test_a_new_run_has_the_power_of_the_t_test_on_ten_folds_where_the_error_is_well_known():
    from scipy.stats import nct, t

    power = nct.sf(t.ppf(0.975, 9), 9, (0.07 - 0.05) / (0.03 * np.sqrt(6 / 24) / 2))
    assert chance(seen(0.07, 0.03, freedom=1e6), [6], 24, widening=2) == pytest.approx(power, abs=0.02)


@pytest.mark.parametrize("value", [0.05, 0.0501, 0.0499])
def test_no_size_is_stated_for_a_value_on_its_bound(value):
    assert size_for([seen(value, 0.01)], [6]) is None


def test_no_size_is_stated_that_the_run_already_has():
    assert size_for([seen(0.06, 0.01, 9)], [MOST]) is None
    assert size_for([seen(0.0726, 0.01, 9)], [20]).replicates > 20


def test_replicates_that_all_agree_are_sized_by_the_width_of_wilsons_interval():
    check = Check("", shares(0, 3).estimate(np.zeros(3)), above=0.01)
    size = size_for([check], [3])
    assert (check.outcome, check.estimate.error, size.outcome) == ("undecided", 0, "fails")
    assert shares(0, 3).estimate(np.zeros(size.replicates)).high <= 0.01


def test_checks_that_must_all_hold_need_more_than_one_of_them():
    check = seen(0.06, 0.01)
    assert size_for([check] * 4, [6]).replicates > size_for([check], [6]).replicates
