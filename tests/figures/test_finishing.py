import numpy as np
import polars as pl
import pytest

from bindlib.designs.builder import Builder
from bindlib.experiments.grid.explorer import spans_of
from bindlib.figures.finishing import finished
from bindlib.figures.layout import fitted, panels_of, suffix
from bindlib.figures.maps import around_zero, heatmap
from bindlib.figures.subplots import arranged, curves, points
from bindlib.figures.traces import hover
from bindlib.store.specs import Design
from bindlib.tasks.files import builtin_tasks
from tests.datasets import dataset


def estimates(value, **columns):
    return pl.DataFrame({"value": [value], "low": [value - 0.1], "high": [value + 0.1]} | columns)


def test_a_value_that_rounds_to_zero_has_no_sign():
    assert hover(estimates(-1e-5)) == ["0.000 [−0.100, 0.100]"]


def test_maps_of_one_quantity_share_a_titled_colour_scale_across_views():
    tables = [estimates(value, i_p=[0], candidate=[0]).cast({pl.Int64: pl.Int32}) for value in (1.0, -3.0)]
    maps = [heatmap("", table, "candidate", "i_p", 3, around_zero("logit", table)) for table in tables]
    for plot in finished([arranged([one]).plot for one in maps]):
        axis = plot["layout"]["coloraxis"]
        assert (axis["cmin"], axis["cmax"], axis["colorbar"]["title"]["text"]) == (-3, 3, "logit")


def test_each_line_of_a_colour_bars_title_has_room_before_the_next_panel():
    def gap(title):
        table = estimates(1.0, i_p=[0], candidate=[0]).cast({pl.Int64: pl.Int32})
        first = heatmap("", table, "candidate", "i_p", 3, around_zero(title, table))
        (plot,) = finished([arranged([first, points("", estimates(0.5, name=["a"]), "name", ("x", "y"))]).plot])
        layout = fitted(plot, 1000, 10)
        inner = 1000 - layout["margin"]["l"] - layout["margin"]["r"]
        breaks = layout["coloraxis"]["colorbar"]["title"]["text"].count("<br>")
        return inner * (layout["xaxis2"]["domain"][0] - layout["xaxis"]["domain"][1]), breaks

    (narrow, _), (wide, breaks) = gap("logit"), gap("word " * 20)
    assert breaks and wide - narrow >= 10 * breaks


@pytest.mark.parametrize("seed", range(4))
def test_panels_never_overlap_or_leave_the_plot_at_any_width(seed):
    rng = np.random.default_rng(seed)
    titles = ["word " * rng.integers(1, 12) for _ in range(rng.integers(1, 10))]
    subplots = [points(title, estimates(0.5, name=[title]), "name", (title, title)) for title in titles]
    (plot,) = finished([arranged(subplots, int(rng.integers(1, 5))).plot])
    for width, font in zip(rng.uniform(192, 1900, 20), rng.uniform(6, 32, 20), strict=True):
        layout = fitted(plot, width, font)
        boxes = np.array([[layout[f"{at}axis{suffix(panel)}"]["domain"] for at in "xy"] for panel in panels_of(plot)])
        assert (boxes >= 0).all() and (boxes <= 1).all() and (boxes[..., 0] < boxes[..., 1]).all()
        is_apart = (boxes[:, None, :, 1] <= boxes[None, :, :, 0]).any(axis=2)
        assert (is_apart | is_apart.T | np.eye(len(boxes), dtype=bool)).all()


@pytest.mark.parametrize("task", builtin_tasks())
def test_the_explorer_finds_each_group_where_the_prompt_was_written_with_it(task):
    builder = Builder(dataset(Design("crossed", 6, 1), task), 0)
    prompt = builder.prompts[builder.ask(builder.context(*builder.draw(6)), 5)]
    lead = f"{prompt.context.groups[0][0]} {prompt.context.groups[3][1]} "  # words that also stand before the list
    found = np.array(spans_of(lead + prompt.text, prompt.context.groups)) - len(lead)
    assert found.tolist() == [[group[0][0], group[-1][1]] for group in prompt.context.spans]


@pytest.mark.parametrize("main", [None, "a", "b"])
def test_a_series_has_one_colour_in_every_panel(main):
    def panel(*names):
        return curves(
            "", pl.concat(estimates(0.5, rank=[1], method=[name]) for name in names), "rank", "method", main=main
        )

    colours = {
        (trace.name, trace.line.color) for trace in arranged([panel("a", "b"), panel("c", "b")]).plot.data if trace.name
    }
    assert len(colours) == len({colour for _, colour in colours}) == 3
