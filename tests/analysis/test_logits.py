from functools import cache

import polars as pl
import pytest

from bindlib.analysis.logits import PAPER_PLACES, fixed_places, tabulate
from bindlib.store.specs import MAX_GROUPS, MIN_GROUPS, Design
from tests.datasets import LAYER
from tests.mechanisms import answering, staged, weighing
from tests.scripted import scripted_run

N, WEIGHTS = 5, {"i_p": 4, "i_l": 2, "i_r": 1}


@cache
def tables():
    return tabulate(scripted_run(Design("crossed", N, 2), weighing(N, *WEIGHTS.values()), replicates=3))


def peak(index):
    return WEIGHTS[index] * ((pl.col("candidate") == pl.col(index)).cast(float) - 1 / N)


def assert_values(table, expected):
    assert table["value"].to_list() == pytest.approx(table.select(expected).to_series().to_list(), abs=1e-5)


def test_over_the_whole_grid_only_the_positional_peak_remains():
    assert_values(tables()["logits_by_position"], peak("i_p"))
    assert tables()["logits_by_position"]["rows"].to_list() == [3 * N**2] * N**2


def test_in_distinct_rows_the_other_peaks_are_spread_over_the_other_groups():
    others = (pl.col("candidate") != pl.col("i_p")).cast(float) / (N - 1) - 1 / N
    assert_values(tables()["logits_of_distinct_rows"], peak("i_p") + 3 * others)


def test_the_slices_recover_all_three_planted_peaks():
    cells = tables()["logits_interplay"]
    assert_values(cells, peak("i_p") + peak("i_l") + peak("i_r"))
    assert [len(cells.filter(**fixed_places(varied, N))) for varied in WEIGHTS] == [N**2] * 3


def test_a_level_that_all_candidates_share_does_not_widen_the_intervals():
    assert tables()["logits_interplay"]["error"].max() < 1e-5


def test_later_layers_stay_out_of_the_means():
    run = scripted_run(Design("crossed", N, 2, shifts=(0, 1)), answering(staged(0, LAYER + 1), N), 1)
    diagonal = tabulate(run)["logits_by_position"].filter(candidate=pl.col("i_p"))
    assert diagonal["value"].to_list() == pytest.approx([5 - 5 / N] * N, abs=0.2)


def test_the_fixed_places_are_the_papers_at_twenty_groups_and_differ_at_any_n():
    for varied, places in PAPER_PLACES.items():
        assert fixed_places(varied, 20) == places
        for n in range(MIN_GROUPS, MAX_GROUPS + 1):
            first, second = fixed_places(varied, n).values()
            assert 0 <= first < second < n
