import polars as pl
import pytest

from bindlib.analysis import effects, logits
from bindlib.experiments.design_control import design_control
from bindlib.store.specs import Design
from tests.scripted import one_hot, result, scripted_run


def made(design, noise, replicates=8):
    def script(rows, rng):
        return one_hot(rows["i_p"], 6) + noise * rng.normal(size=(len(rows), 6))

    run = scripted_run(design, script, replicates)
    return result("design_control", run, effects.tabulate(run) | logits.tabulate(run))


def test_a_cell_without_a_hit_in_a_small_paired_run_is_not_marked_as_a_difference():
    chart = design_control([made(Design("crossed", 6, 2), 1), made(Design("paired", 6, 2, pairs=6), 0)])
    gaps = chart.data.filter(pl.col("i_p") != pl.col("prediction"), panel="confusion, crossed − paired")
    assert (gaps["value"] > 0).all() and (gaps["low"] < 0).all()


@pytest.mark.parametrize(("pairs", "is_enough"), [(6, False), (300, True)])
def test_the_page_says_what_difference_it_rules_out_and_whether_that_is_enough(pairs, is_enough):
    chart = design_control([made(Design("crossed", 6, 2), 0.3), made(Design("paired", 6, 2, pairs=pairs), 0.3)])
    gap = chart.data.filter(panel="all i_P, crossed − paired", effect="reflexive").row(0, named=True)
    notes = " ".join(chart.views[0].notes)
    assert f"{max(-gap['low'], gap['high']):.3f} for reflexive" in notes
    assert ("raise this experiment's replicates" in notes) != is_enough
