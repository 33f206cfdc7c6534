import csv
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import polars as pl
import pytest

from bindlib.figures.chart import Chart, Text, View
from bindlib.figures.subplots import arranged, curves
from bindlib.figures.theme import at, facets
from bindlib.report.figure_page import write_figure
from tests.report.browser import check_report, shown
from tests.report.study import ABOUTS

ABOUT = ABOUTS["mechanisms"]
HOSTILE = "</script><!--<b>{0}{{ 1 }}$(x)&amp;"


def bar(height, **selectors):
    return View(selectors, go.Figure(go.Bar(y=[height, float("nan")])), None, [])


def written(folder, views, data=None):
    write_figure(folder, ABOUT, Chart(views, pl.DataFrame(data)))
    return (folder / "mechanisms.html").as_uri()


def test_selectors_land_only_on_views_that_exist_and_keep_what_they_can(tmp_path, page):
    views = [
        View({"model": "failed", "task": "boxes"}, None, None, ["It guesses."]),
        bar(1, model="a", task="boxes", n="5"),
        bar(2, model="a", task="music", n="5"),
        bar(3, model="b", task="boxes", n="5"),
        bar(4, model="b", task="music", n="5"),
        bar(5, model="c", task="space", n="5"),
    ]
    address = written(tmp_path, views)

    def height():
        return page.evaluate("document.querySelector('#plot').data[0].y[0]")

    page.goto(address)
    assert (height(), page.locator("select").count()) == (1, 2)
    for name, value, expected in (("task", "music", 2), ("model", "b", 4), ("model", "c", 5)):
        page.select_option(f"[name={name}]", value)
        assert height() == expected
    assert page.locator("[name=task] option").all_inner_texts() == ["space"]
    page.select_option("[name=model]", "failed")
    assert page.locator("#plot").is_hidden()
    assert page.inner_text("#notes") == "It guesses."
    page.goto("about:blank")
    page.goto(f"{address}#model=b&task=music&t_entity=2")
    assert height() == 4


def test_a_menu_of_numbers_is_in_order_whichever_view_comes_first(tmp_path, page):
    page.goto(written(tmp_path, [bar(1, layer=str(layer)) for layer in (10, 0, 2, 12)]))
    assert (page.locator("option").all_inner_texts(), page.input_value("select")) == (["0", "2", "10", "12"], "10")


def test_an_axis_of_numbers_has_three_ticks_that_do_not_touch_at_any_width(tmp_path):
    ranges = np.random.default_rng(0).uniform(-1, 1, (8, 2)) * np.logspace(-3, 1, 8)[:, None]
    figure = facets([""] * len(ranges), columns=4)
    for panel, ends in enumerate(ranges):
        figure.add_scatter(x=list(ends), y=list(ends), showlegend=False, **at(figure, panel))
        figure.update_xaxes(title_text=f"x {panel}", **at(figure, panel))
    write_figure(tmp_path, replace(ABOUT, name="ticks"), Chart([View({}, figure, None, [])], pl.DataFrame()))
    assert check_report(tmp_path) == ["ticks"]


def test_a_main_line_alone_has_a_band_and_lies_on_top(tmp_path, page):
    rows = [
        (name, rank, value, value - 0.1, value + 0.1)
        for rank in (1, 4)
        for name, value in zip("abc", (0.3, 0.4, 0.5), strict=True)
    ]
    table = pl.DataFrame(rows, ["method", "rank", "value", "low", "high"], orient="row")
    page.goto(written(tmp_path, [View({}, arranged([curves("", table, "rank", "method", main="b")]).plot, None, [])]))
    shown(page)
    widths = page.locator("#plot .scatterlayer .js-line").evaluate_all("(all) => all.map((at) => at.style.strokeWidth)")
    assert [width for width in widths if width != "0px"] == ["1px", "1px", "3px"]
    assert (
        page.locator("#plot .scatterlayer .js-fill[d*=L]").count() == 1
        and page.locator("#plot .yerror[d]").count() == 4
    )


def test_users_words_stay_text_on_the_page(tmp_path, page):
    views = [View({"model": name}, None, Text([HOSTILE], [[HOSTILE]]), [HOSTILE]) for name in (HOSTILE, "b")]
    page.goto(written(tmp_path, views))
    shown(page)
    parts = ("#text th", "#text td", "#notes li", "option:checked")
    assert [page.text_content(part) for part in parts] == [HOSTILE] * 4


def test_the_csv_holds_no_formula_and_keeps_its_numbers(tmp_path):
    words = ["=1+1", "+a", "-2+3", "@b", "\t=c", "-3", "a=b"]
    kinds = pl.Series(words, dtype=pl.Enum(words))
    written(tmp_path, [], {"=name": words, "kind": kinds, "value": [-1.5] * len(words)})
    header, *rows = csv.reader((tmp_path / "mechanisms.csv").read_text().splitlines())
    assert header == ["'=name", "kind", "value"]
    assert rows == [[word, word, "-1.5"] for word in ("'=1+1", "'+a", "'-2+3", "'@b", "'\t=c", "-3", "a=b")]


def test_a_figure_without_views_says_so_and_gives_its_command(tmp_path):
    written(tmp_path, [])
    text = (tmp_path / "mechanisms.html").read_text(encoding="utf-8")
    assert "nothing to show" in text and "snakemake mechanisms" in text


def test_the_same_chart_gives_the_same_bytes(tmp_path):
    for folder in "ab":
        written(tmp_path / folder, [bar(1, model="a")], {"value": [1.0]})
    first, second = ({path.name: path.read_bytes() for path in (tmp_path / at).iterdir()} for at in "ab")
    assert first == second
    assert first.keys() == {"mechanisms.html", "mechanisms.csv", "mechanisms.json", "plotly.min.js"}


def test_the_browser_check_notices_a_console_error(tmp_path):
    (tmp_path / "broken.html").write_text("<script>console.error('broken')</script>")
    with pytest.raises(AssertionError, match="broken"):
        check_report(tmp_path)
