from bindlib.analysis import effects, logits
from bindlib.figures.design_control import design_control
from bindlib.store.specs import Design
from tests.scripted import one_hot, result, scripted_run


def test_a_cell_without_a_hit_in_a_small_paired_run_is_not_marked_as_a_difference():
    def made(design, noise):
        run = scripted_run(
            design, lambda rows, rng: one_hot(rows["i_p"], 6) + noise * rng.normal(size=(len(rows), 6)), 8
        )
        return result("design_control", run, effects.tabulate(run) | logits.tabulate(run))

    chart = design_control([made(Design("crossed", 6, 2), 1), made(Design("paired", 6, 2, pairs=6), 0)])
    gaps = chart.data.filter(panel="confusion, crossed − paired")
    dots = [trace for trace in chart.views[0].plot.data if trace.type == "scatter" and trace.hoverinfo == "skip"]
    assert (gaps["low"] > 0).any() and not any(trace.x for trace in dots if trace.mode == "markers")
