"""Coverage by simulation. 4,000 trials measure a true 95% to within 1.1 points, 999 times in 1,000."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from bindlib.analysis.intervals import difference, estimates_in, jackknife, mean, ratio

TRIALS = 4000
NOMINAL = pytest.approx(0.95, abs=0.02)  # the sampling error, and a point for the approximations


def coverage(estimate, truth):
    return np.mean((estimate.low <= truth) & (truth <= estimate.high))


def clustered(replicates, share, seed):
    """[replicate, trial] hits and rows. A replicate has its own size and rate, so its rows correlate."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(50, 150, (replicates, TRIALS))
    return rng.binomial(rows, rng.beta(30 * share, 30 * (1 - share), rows.shape)), rows


def ratios(hits, rows):
    replicate, trial = np.indices(rows.shape).reshape(2, -1)
    table = pl.DataFrame({"replicate": replicate, "trial": trial, "hits": hits.ravel(), "rows": rows.ravel()})
    return estimates_in(ratio(table, ["trial"], "hits", "rows"))


@pytest.mark.parametrize("replicates", [3, 6, 150])
def test_the_interval_of_a_mean_covers_95_percent(replicates):
    assert coverage(mean(np.random.default_rng(0).normal(2, 3, (replicates, TRIALS))), 2) == NOMINAL


@pytest.mark.parametrize("replicates", [3, 6, 15, 150])
def test_the_interval_of_a_ratio_covers_95_percent_though_rows_are_correlated(replicates):
    assert coverage(ratios(*clustered(replicates, 0.3, seed=1)), 0.3) == NOMINAL


@pytest.mark.parametrize(("replicates", "documented"), [(3, 0.69), (6, 0.91)])
def test_the_interval_of_a_rare_outcome_is_too_narrow_as_documented(replicates, documented):
    rows = np.full((replicates, TRIALS), 4)
    estimate = ratios(np.random.default_rng(8).binomial(rows, 0.1), rows)
    assert coverage(estimate, 0.1) == pytest.approx(documented, abs=0.02)


@pytest.mark.parametrize(("first", "second"), [(6, 6), (6, 30), (30, 30)])
def test_the_interval_of_a_difference_covers_95_percent(first, second):
    gap = difference(ratios(*clustered(first, 0.4, seed=2)), ratios(*clustered(second, 0.3, seed=3)))
    assert coverage(gap, 0.1) == NOMINAL


def test_a_difference_of_means_has_welchs_interval():
    rng = np.random.default_rng(4)
    first, second = rng.normal(0, 1, 4), rng.normal(1, 3, 9)
    gap = difference(mean(first), mean(second))
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_ind(first, second, equal_var=False).confidence_interval())


def test_the_two_jackknives_agree_and_use_ten_blocks_at_most():
    hits, rows = clustered(23, 0.3, seed=5)
    general, tabular = jackknife(np.stack([hits, rows], 1), lambda t: t[0] / t[1]), ratios(hits, rows)
    assert general.error == pytest.approx(tabular.error)
    assert set(tabular.freedom) == {general.freedom.item()} == {9}


@pytest.mark.parametrize("replicates", [1, 2])
def test_below_three_replicates_there_is_a_value_but_no_interval(replicates):
    hits, rows = clustered(replicates, 0.3, seed=6)
    few = [mean(hits), ratios(hits, rows), jackknife(np.stack([hits, rows], 1), lambda t: t[0] / t[1])]
    for estimate in [*few, difference(few[1], ratios(*clustered(6, 0.3, seed=7)))]:
        table = pl.DataFrame(estimate.columns())
        assert table.select("value", "low", "high").null_count().row(0) == (0, TRIALS, TRIALS)


def test_a_replicate_without_rows_does_not_count_towards_the_three():
    table = pl.DataFrame({"replicate": [0, 1, 2], "hits": [1, 2, 0], "rows": [4, 4, 0]})
    assert ratio(table, [], "hits", "rows").select("value", "low").row(0) == (3 / 8, None)
