"""A report of several models and tasks, with a failed condition, used as a reader would use it."""

import re
from dataclasses import replace

import polars as pl
import pytest

from bindlib.analysis import comparison, effects
from bindlib.analysis.effects import label
from bindlib.store.setups import Setup
from bindlib.store.specs import Design
from tests.report.browser import PHONE, browser_page, check_report, shown
from tests.report.study import ABOUTS, build, grid
from tests.scripted import one_hot, result, scripted_run, verdict

pytestmark = pytest.mark.xdist_group("reading")


def scripted(model, task, t_entity, n=6, **design):
    def script(patches, rng):
        pulls = (weight * one_hot(patches[index], n) for index, weight in zip(effects.CELL, weights, strict=True))
        return sum(pulls) + rng.normal(size=(len(patches), n))

    weights = (3, 1, 1) if model == "small" else (1, 3, 2)
    run = scripted_run(Design("crossed", n, t_entity, **design), script, 3, task)
    setup = Setup(f"lab/{model}-instruct", "0123abc", series=("run", model))
    found = result("grid", run, effects.tabulate(run) | comparison.tabulate(run), model)
    return run, replace(found, setup=setup, offsets=(-1, -2), verdict=verdict(task, offsets=[-1, -2]))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    conditions = [("small", "boxes", 1), ("small", "boxes", 2), ("large", "boxes", 2), ("large", "music", 2)]
    grids = [scripted(*condition)[1] for condition in conditions]
    failed = replace(grids[3], model="small", setup=grids[0].setup, failure="It guesses.", tables={})
    grids.append(replace(failed, verdict=verdict("music", failure="It guesses.")))
    sizes = [grids[1], scripted("small", "boxes", 2, 3)[1], scripted("small", "boxes", 2, 4)[1]]
    fitted = replace(grid(5)[1], model="small", setup=grids[0].setup)
    weights = fitted.tables["mixture_weights"].with_columns(pl.col("value", "low", "high") / 2)
    halved = replace(fitted, model="large", setup=grids[2].setup, tables=fitted.tables | {"mixture_weights": weights})
    current = dict.fromkeys(("effects_by_position", "across_models", "agreement", "compare", "training_curve"), grids)
    current |= {"group_count": sizes, "length_control": [*sizes, scripted("small", "boxes", 2, 3, pad_to=6)[1]]}
    return build(tmp_path_factory.mktemp("reading"), current | {"mixture_weights": [fitted, halved]})


def opened(page, report, name, fragment=""):
    page.goto((report / f"{name}.html").as_uri() + fragment)
    shown(page)


def ranges(page):
    return page.evaluate(
        "Object.entries(plot._fullLayout).filter(([key]) => /^[xy]axis/.test(key)).map(([key, at]) => [key, at.range])"
    )


def click_in_legend(page, name):
    entry = page.locator("#plot .legend .traces").filter(has=page.get_by_text(name, exact=True))
    entry.locator(".legendtoggle").click()  # fails if anything lies over it
    page.wait_for_function(
        "(name) => plot.data.some((at) => at.name === name && at.visible === 'legendonly')", arg=name
    )


def whiskers(page, colour="rgb(255, 255, 255)"):
    strokes = page.locator("#plot .yerror").evaluate_all("(all) => all.map((at) => at.style.stroke)")
    return strokes.count(colour)


def hidden_series(page):
    return set(page.evaluate("plot.data.filter((at) => at.name && at.visible === 'legendonly').map((at) => at.name)"))


def zoom(page, **ranges):
    page.evaluate("(to) => Plotly.relayout(plot, to).then(() => 0)", {f"{at}.range": to for at, to in ranges.items()})


def test_no_page_overprints_or_is_cut_at_any_width(report):
    assert len(check_report(report)) == 9


def test_no_long_name_or_path_widens_a_page(tmp_path, monkeypatch):
    long = "checkpoint_" * 7  # a name may have 80 characters
    for name, about in ABOUTS.items():
        monkeypatch.setitem(ABOUTS, name, replace(about, command=f"bindlib run {name} --configfile /{long}/a.yaml"))
    passed = replace(scripted(long, "boxes", 2)[1], task=long, setup=Setup(f"/{long}", "0123abc"))
    fitted = replace(grid(5)[1], model=long, task=long, setup=passed.setup)
    failed = replace(passed, model=f"{long}2", verdict=verdict(failure=long), failure=long, tables={})
    report = build(tmp_path, {"effects_by_position": [passed, failed], "mixture_scores": [fitted]})
    assert check_report(report) == ["effects_by_position", "explorer", "index", "mixture_scores"]


def test_panels_stack_on_a_phone(report, page):
    page.set_viewport_size({"width": 390, "height": 700})
    opened(page, report, "effects_by_position")
    first, second = (panel.bounding_box() for panel in page.locator("#plot .nsewdrag").all())
    assert first["x"] == second["x"] and first["y"] + first["height"] < second["y"] and first["width"] > 240


@pytest.mark.parametrize("figure", ["effects_by_position", "group_count", "length_control"])
def test_a_hidden_band_takes_its_whiskers_along_and_no_axis_moves(report, page, figure):
    opened(page, report, figure)
    before, ticks = ranges(page), page.locator("#plot .xtick text").all_text_contents()
    assert whiskers(page) and "95% interval" in page.locator("#plot .legend").text_content()
    click_in_legend(page, "positional")
    assert (whiskers(page), ranges(page), page.locator("#plot .xtick text").all_text_contents()) == (0, before, ticks)


def test_the_intervals_entry_hides_the_whiskers_and_no_band(report, page):
    opened(page, report, "effects_by_position")
    click_in_legend(page, "95% interval")
    assert (whiskers(page), hidden_series(page)) == (0, {"95% interval"})
    assert "interval of a bar's lowest band" in page.inner_text(".glossary")


def test_hidden_series_and_the_zoom_outlast_a_selector_and_a_resize_until_they_are_reset(report, page):
    opened(page, report, "effects_by_position")
    whole = dict(ranges(page))["yaxis"]
    click_in_legend(page, "lexical")
    page.wait_for_function(
        "!plot._legendMouseDownTime || Date.now() - plot._legendMouseDownTime > 400"
    )  # no double click
    click_in_legend(page, "95% interval")
    zoom(page, yaxis=[0.1, 0.4])
    page.select_option("[name=model]", "large")
    page.set_viewport_size({"width": 700, "height": 768})
    page.wait_for_function("drawn.size === 1")
    assert (hidden_series(page), whiskers(page)) == ({"lexical", "95% interval"}, 0)
    assert dict(ranges(page))["yaxis"] == [0.1, 0.4]
    page.click("[data-title='Reset axes']")
    page.select_option("[name=model]", "small")
    assert dict(ranges(page))["yaxis"] == whole


def test_a_zoomed_axis_keeps_a_scale_and_an_axis_of_indices_whole_numbers(tmp_path, page):
    opened(page, build(tmp_path, {"effects_by_position": [scripted("small", "boxes", 2, 18, contexts=2)[1]]}), "index")
    before = page.locator("#plot .xtick text").all_text_contents()
    zoom(page, xaxis=[10.6, 13.4], yaxis=[0.28, 0.46])
    assert page.locator("#plot .xtick text").all_text_contents() == ["11", "12", "13"]
    assert page.locator("#plot .ytick text").count() >= 3
    page.click("[data-title='Reset axes']")
    assert page.locator("#plot .xtick text").all_text_contents() == before == ["0", "5", "10", "15"]


def test_a_point_without_a_neighbour_has_whiskers_in_place_of_a_band(report, page):
    positional = "rgb(31, 63, 143)"
    opened(page, report, "training_curve", "#task=music")
    assert whiskers(page, positional) == 2  # one model passed, and two panels show its share
    opened(page, report, "training_curve", "#task=boxes&t_entity=2")
    assert whiskers(page, positional) == 0


def test_a_hover_names_the_index_that_it_gives(report, page):
    opened(page, report, "effects_by_position")
    page.locator("#plot .nsewdrag").first.scroll_into_view_if_needed()
    page.locator("#plot .bars .point").nth(2).hover(force=True)
    assert re.match(r"positional\W*positional index i\W*P\W*: 20\.\d+ \[", page.text_content("#plot .hovertext"))


def test_on_a_phone_a_swipe_over_a_plot_scrolls_the_page(report):
    with browser_page(**PHONE) as page:
        opened(page, report, "effects_by_position")
        before, box = ranges(page), page.locator("#plot .nsewdrag").first.bounding_box()
        start = {"x": box["x"] + 50, "y": min(690, box["y"] + 150)}
        touches = page.context.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
            points = [] if kind == "touchEnd" else [start | {"y": start["y"] - 20 * step}]
            touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_function("scrollY > 50")
        assert ranges(page) == before


@pytest.mark.parametrize("width", [390, 1024])
def test_the_last_entry_of_a_long_legend_can_be_clicked(report, page, width):
    page.set_viewport_size({"width": width, "height": 700})
    opened(page, report, "agreement")
    click_in_legend(page, "no effect")


def test_views_share_one_scale_and_panels_zoom_together(report, page):
    opened(page, report, "mixture_weights")
    before, values = ranges(page), page.evaluate("plot.data[1].y")
    page.select_option("[name=model]", "large")
    assert page.evaluate("plot.data[1].y") == pytest.approx([value / 2 for value in values]) and ranges(page) == before

    opened(page, report, "effects_by_position")
    page.evaluate("Plotly.relayout('plot', {'yaxis.range': [0, 0.5]}).then(() => 0)")
    assert dict(ranges(page))["yaxis2"] == [0, 0.5]


def test_a_claims_link_marks_its_condition_and_back_finds_the_claim_open(report, page):
    opened(page, report, "index")
    page.click("#claim-u_shape .statement", position={"x": 3, "y": 8})
    row = page.locator("#claim-u_shape .evidence tr").filter(has_text="boxes, last target (t_entity 2)").first
    estimate = row.locator("td").nth(3).inner_text()
    row.locator("a").click()
    page.wait_for_url("**/effects_by_position.html#*")
    shown(page)
    assert estimate in page.inner_text("#claim") and "small, boxes, last target" in page.inner_text("#claim")
    assert page.evaluate("plot.layout.annotations.filter((at) => at.bgcolor).map((at) => at.text)") == [
        "last target (t_entity 2)"
    ]
    page.go_back()
    assert page.locator("#claim-u_shape").evaluate("(claim) => claim.open")


def test_the_length_control_shows_the_share_that_its_claim_compares(report):
    check = pl.read_csv(report / "scorecard.csv").filter(claim="length").row(0, named=True)
    drawn = pl.read_csv(report / "length_control.csv", infer_schema_length=None)
    middle = drawn.filter(pl.col("panel").str.starts_with("the middle, padded")).sort("n")
    assert middle["value"].to_list() == pytest.approx([check["first"], check["second"]])


@pytest.mark.parametrize("missing", ["model=huge", "task=space", "t_entity=3", "model=large&t_entity=1"])
def test_a_link_to_a_condition_that_the_report_lacks_says_so(report, page, missing):
    opened(page, report, "effects_by_position", f"#{missing}")
    assert missing.rpartition("&")[2].replace("=", " ") in page.inner_text("#notice")
    page.select_option("[name=task]", "music")
    assert page.locator("#notice").is_hidden()


def test_a_download_names_its_figure_models_and_view(report, page):
    opened(page, report, "across_models", "#task=boxes&t_entity=2")
    with page.expect_download() as download:
        page.click("[data-title='Download as SVG']")
    assert download.value.suggested_filename == "across_models_small_large_task-boxes_t_entity-2_n-6.svg"
    assert "across_models, small, large, task boxes" in download.value.path().read_text(encoding="utf-8")


def test_a_view_is_saved_as_svg_or_png_without_a_claims_highlight(report, page):
    def saved(kind):
        with page.expect_download() as download:
            page.click(f"[data-title='Download as {kind}']")
        return download.value.path().read_bytes()

    mark = "rgb(251, 217, 107)"
    opened(page, report, "effects_by_position", "#model=small&claim=u_shape&task=boxes&t_entity=2&n=6")
    assert mark.encode() not in saved("SVG") and mark in page.inner_html("#plot")
    assert saved("PNG").startswith(b"\x89PNG")


def test_a_menu_closes_on_escape(report, page):
    opened(page, report, "agreement")
    page.click("nav summary >> nth=0")
    assert page.locator("nav details[open]").count() == 1
    page.keyboard.press("Escape")
    assert not page.locator("nav details[open]").count()


def test_the_first_page_opens_with_the_finding_its_figure_and_the_exact_checkpoint(report, page):
    rows = label(scripted("small", "boxes", 2)[0].patches).filter("distinct")
    first, middle = ((rows.filter(pl.col("i_p").is_in(at))["effect"] == "positional").mean() for at in ([0], [2, 3]))
    opened(page, report, "index")
    finding = page.locator(".finding").first.inner_text()
    assert f"{first:.0%} of the time for the first group, {middle:.0%} in the middle" in finding
    assert "small is lab/small-instruct at 0123abc" in page.inner_text("main")
    tops = [page.locator(part).first.bounding_box()["y"] for part in (".finding", "#plot", ".tally", "#models")]
    assert tops == sorted(tops) and page.locator("#claim-phrasing").is_hidden()


def test_the_settings_stand_on_the_page_in_the_csv_and_in_the_methods(report, page):
    opened(page, report, "effects_by_position")
    assert page.locator("#plot").bounding_box()["y"] < page.locator(".caption").bounding_box()["y"]
    row = pl.read_csv(report / "effects_by_position.csv").row(0, named=True)
    assert (row["checkpoint"], row["commit"]) == ("lab/small-instruct", "0123abc")
    for text in (row["settings"], page.inner_text("#settings"), (report / "methods.md").read_text(encoding="utf-8")):
        assert "offsets: [-1, -2]" in text and "replicates: 3, seed: 0" in text
    assert "Left out for failing the gate, or for want of a layer, were music" in text


def test_compare_gives_each_difference_and_says_whether_it_is_paired(report):
    table = pl.read_csv(report / "compare.csv", infer_schema_length=None)
    overall = table.filter(pl.col("panel").str.starts_with("all i_P"), effect="lexical")
    small, large = (label(scripted(model, "boxes", 2)[0].patches).filter("distinct") for model in ("small", "large"))
    models = overall.filter(across="models", against="small").row(0, named=True)
    assert models["value"] == pytest.approx(
        (large["effect"] == "lexical").mean() - (small["effect"] == "lexical").mean()
    )
    assert models["paired"] and 0 < models["low"] < models["value"] < models["high"]
    assert overall.filter(across="tasks")["paired"].to_list() == [False, False]


def test_a_checkpoint_that_fails_keeps_its_accuracy_and_has_no_share(report):
    table = pl.read_csv(report / "training_curve.csv", infer_schema_length=None).filter(task="music")
    assert table.filter(step="small").drop_nulls("value")["quantity"].to_list() == ["accuracy"]
    assert not table.filter(step="large")["value"].has_nulls()
