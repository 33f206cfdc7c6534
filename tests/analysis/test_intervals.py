"""Coverage by simulation. 4,000 trials measure a true 95% to within 1.1 points, 999 times in 1,000."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from bindlib.analysis.intervals import (
    difference,
    estimates_in,
    jackknife,
    plain_ratio,
    proportion,
    ratio,
)

TRIALS = 4000
NOMINAL = pytest.approx(0.95, abs=0.02)  # the sampling error, and a point for the approximations


def coverage(estimate, truth):
    return np.mean((estimate.low <= truth) & (truth <= estimate.high))


def clustered(replicates, share, seed):
    """[replicate, trial] hits and rows. A replicate has its own size and rate, so its rows correlate."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(50, 150, (replicates, TRIALS))
    return rng.binomial(rows, rng.beta(30 * share, 30 * (1 - share), rows.shape)), rows


def ratios(hits, rows, of=plain_ratio):
    replicate, trial = np.indices(rows.shape).reshape(2, -1)
    table = pl.DataFrame({"replicate": replicate, "trial": trial, "hits": hits.ravel(), "rows": rows.ravel()})
    return estimates_in(of(table, ["trial"], "hits", "rows"))


def shares(hits, rows):
    return ratios(hits, rows, proportion)


def mean(samples):
    return jackknife(np.stack([samples, np.ones_like(samples)], 1), lambda total: total[0] / total[1])


@pytest.mark.parametrize("replicates", [3, 6, 150])
def test_the_interval_of_a_mean_covers_95_percent(replicates):
    assert coverage(mean(np.random.default_rng(0).normal(2, 3, (replicates, TRIALS))), 2) == NOMINAL


@pytest.mark.parametrize("replicates", [3, 6, 15, 150])
def test_the_interval_of_a_ratio_covers_95_percent_though_rows_are_correlated(replicates):
    assert coverage(ratios(*clustered(replicates, 0.3, seed=1)), 0.3) == NOMINAL


@pytest.mark.parametrize(
    ("size", "share", "concentration", "documented"),
    [(100, 0.3, 30, (0.96, 0.95, 0.95)), (4, 0.1, 1e6, (0.98, 0.99, 0.97)), (72, 0.02, 5, (1.0, 0.71, 0.83))],
)
def test_the_interval_of_a_share_covers_as_documented(size, share, concentration, documented):
    rng, covered = np.random.default_rng(8), []
    for replicates in (3, 6, 15):
        rows = np.full((replicates, TRIALS), size)
        rates = rng.beta(concentration * share, concentration * (1 - share), rows.shape)
        covered.append(coverage(shares(rng.binomial(rows, rates), rows), share))
    assert covered == pytest.approx(documented, abs=0.02)


@pytest.mark.parametrize("replicates", [3, 4, 6, 15])
def test_sparse_shares_and_their_differences_are_covered_by_intervals_that_can_be_true(replicates):
    rng, rows = np.random.default_rng(9), np.full((replicates, TRIALS), 4)
    counts = rng.multinomial(4, [0.1, 0.2, 0.7], rows.shape)
    first, second, apart = (shares(hits, rows) for hits in (counts[..., 0], counts[..., 1], rng.binomial(rows, 0.9)))
    jointly = ratios(counts[..., 0] - counts[..., 1], rows)
    cases = [(first, 0.1, 0), (apart, 0.9, 0), (difference(first, apart), -0.8, -1)]
    for estimate, truth, least in [*cases, (difference(first, second, jointly), -0.1, -1)]:
        assert coverage(estimate, truth) >= 0.9
        assert (estimate.low >= least).all() and (estimate.high <= 1).all()
        assert ((estimate.low <= estimate.value) & (estimate.value <= estimate.high)).all()
    assert all((estimate.high - estimate.low > 0.05).all() for estimate, *_ in cases)


def test_replicates_that_agree_by_chance_give_no_narrower_an_interval_than_independent_rows():
    found, independent = shares(np.full((4, 1), 1), np.full((4, 1), 5)), stats.binomtest(4, 20)
    low, high = independent.proportion_ci(method="wilson")
    assert found.low < low and high < found.high


def test_a_share_that_varies_less_than_independent_rows_would_has_wilsons_interval():
    found = shares(np.array([[30], [30], [31], [30], [30], [29]]), np.full((6, 1), 100))
    assert (found.low[0], found.high[0]) == pytest.approx(stats.binomtest(180, 600).proportion_ci(method="wilson"))


def test_a_difference_within_one_run_has_the_paired_interval():
    first, noise = np.random.default_rng(10).normal(size=(2, 7))
    second = first + 0.3 * noise
    gap = difference(mean(first), mean(second), mean(first - second))
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_rel(first, second).confidence_interval())


@pytest.mark.parametrize("of", [ratios, shares])
@pytest.mark.parametrize(("first", "second"), [(6, 6), (6, 30), (30, 30)])
def test_the_interval_of_a_difference_covers_95_percent(first, second, of):
    gap = difference(of(*clustered(first, 0.4, seed=2)), of(*clustered(second, 0.3, seed=3)))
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
    few = [shares(hits, rows), ratios(hits, rows), jackknife(np.stack([hits, rows], 1), lambda t: t[0] / t[1])]
    for estimate in [*few, difference(few[1], ratios(*clustered(6, 0.3, seed=7)))]:
        table = pl.DataFrame(estimate.columns())
        assert table.select("value", "low", "high").null_count().row(0) == (0, TRIALS, TRIALS)


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int64, pl.Float64])
@pytest.mark.parametrize("hits", [0, 11, 12])
def test_a_ratio_that_is_a_share_has_a_width_and_stays_within_0_and_1(hits, dtype):
    table = pl.DataFrame({"replicate": np.arange(12) // 3, "hit": np.arange(12) < hits, "rows": 1}).cast({"hit": dtype})
    value, low, high = ratio(table, [], "hit", "rows").select("value", "low", "high").row(0)
    assert value == hits / 12 and 0 <= low <= value <= high <= 1 and high - low > 0.2


@pytest.mark.parametrize(("totals", "rows"), [([1, 1, 0.9], 1), ([1, 2, 0], 1), ([1, -1, 1], 1), ([2, 2, 1], 2.0)])
def test_a_ratio_that_is_no_share_keeps_students_interval(totals, rows):
    table = pl.DataFrame({"replicate": range(3), "total": np.array(totals), "rows": rows})
    means = np.array(totals) / rows
    expected = stats.t.interval(0.95, 2, means.mean(), stats.sem(means))
    assert ratio(table, [], "total", "rows").select("low", "high").row(0) == pytest.approx(expected)


def test_a_replicate_without_rows_does_not_count_towards_the_three():
    table = pl.DataFrame({"replicate": [0, 1, 2], "hits": [1, 2, 0], "rows": [4, 4, 0]})
    assert ratio(table, [], "hits", "rows").select("value", "low").row(0) == (3 / 8, None)
