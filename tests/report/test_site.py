import re
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bindlib.analysis.effects import label
from bindlib.analysis.mixture_scores import VARIANTS
from bindlib.store.verdicts import Localized
from tests.report.browser import PHONE, browser_page, check_report, shown
from tests.report.study import build, grid
from tests.scripted import verdict

CELL = {"i_p": 4, "i_l": 0, "i_r": 2}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Three models, of which one is warned about and one failed. The report is moved after it is built."""
    folder, passed = tmp_path_factory.mktemp("study"), grid(5)[1]
    warned = replace(grid(3)[1], model="<b>&", verdict=verdict(warnings=["Accuracy is <i>low."]))
    failed = replace(passed, model="weak", verdict=verdict(failure="It guesses."), failure="It guesses.", tables={})
    built = build(folder, dict.fromkeys(("effects_by_position", "mixture_scores"), (passed, warned, failed)))
    shutil.rmtree(folder / "figures")
    return built.rename(folder / "moved elsewhere")


def test_every_page_works_offline_after_the_folder_is_moved(report):
    assert check_report(report) == ["effects_by_position", "explorer", "index", "mixture_scores"]


def test_the_first_page_gives_each_models_numbers_warnings_and_claims(report, page):
    run, result = grid(5)
    positional = (label(run.patches).filter("distinct")["effect"] == "positional").mean()
    jss = result.tables["mixture_scores"].filter(variant="full", metric="jss").row(0, named=True)
    page.goto((report / "index.html").as_uri())
    first, warned, failed = page.locator(".model").all()
    cells = first.locator("td").all_inner_texts()
    assert cells[4].startswith(f"{positional:.2f}\n[")
    assert cells[9] == f"{jss['value']:.3f}\n[{jss['low']:.3f}, {jss['high']:.3f}]"
    assert all(text in warned.inner_text() for text in ("<b>&", "Accuracy is <i>low.", "lexical or reflexive"))
    assert "It guesses." in failed.inner_text()

    outcomes = page.locator("#claim-prevailing_view .row .outcome").all_inner_texts()
    assert outcomes == ["holds", "holds", "not run"]
    assert "snakemake paraphrases" in page.text_content("#not-run #claim-phrasing")
    page.click("#claim-u_shape .statement", position={"x": 3, "y": 8})
    page.locator("#claim-u_shape .evidence summary").nth(1).click()
    page.locator("#claim-u_shape .evidence a").nth(1).click()
    assert page.input_value("[name=model]") == "<b>&"


def test_each_model_is_told_how_to_run_each_claim_that_was_not_run(report, page):
    page.goto((report / "index.html").as_uri())

    def remedy(claim, model):
        return page.locator(f"#claim-{claim} .remedy").filter(has_text=model).text_content()

    not_run = page.locator(".scorecard summary.row .not-run").count()
    assert page.locator(".remedy").filter(has_text=re.compile("[Rr]un snakemake")).count() == not_run > 20
    assert "gate.min_accuracy" in remedy("u_shape", "weak")
    assert re.search("Add first to t_entity.*experiments.grid", remedy("reflexive_leads", "scripted"))
    assert "Raise n_groups to 4" in remedy("lexical_leads", "<b>&")
    assert remedy("phrasing", "scripted").endswith("not run Run snakemake paraphrases.")


def test_the_first_page_counts_the_claims_explains_their_symbols_and_points_to_the_comparison(report, page):
    page.goto((report / "index.html").as_uri())
    held = page.locator('summary [data-model="scripted"] .holds').count()
    assert (
        held > 1 and f"15 claims, over all its conditions, {held} hold" in page.locator(".finding").first.inner_text()
    )
    assert "M is the mixture" in page.inner_text("#claim-lexical_term summary")
    assert "snakemake compare" in page.inner_text("#comparisons")


def test_the_legend_names_each_colour_of_the_mixtures_scores(report, page):
    page.goto((report / "mixture_scores.html").as_uri())
    shown(page)

    def fills(part):
        return set(page.locator(f"#plot {part}").evaluate_all("(all) => all.map((at) => at.style.fill)"))

    assert len(fills(".barlayer .point path")) == 3 and fills(".barlayer .point path") == fills(".legendpoints path")
    assert page.locator("#plot .ytick text").all_text_contents() == list(VARIANTS.values())


def test_the_scorecards_csv_holds_each_check_and_each_condition_that_was_not_run(report):
    table = pl.read_csv(report / "scorecard.csv").filter(claim="prevailing_view")
    assert table.select("model", "n", "outcome", "reason").rows() == [
        ("scripted", 5, "holds", None),
        ("<b>&", 3, "holds", None),
        ("weak", 5, "not run", "It guesses."),
    ]
    jss = dict(grid(5)[1].tables["mixture_scores"].filter(metric="jss").select("variant", "value").rows())
    full, prevailing = jss["full"], jss["prevailing_view"]
    check = table.row(0, named=True)
    assert [check[name] for name in ("first", "second", "value")] == pytest.approx(
        [full, prevailing, full - prevailing]
    )
    assert (check["above"], check["below"]) == (0.01, None) and check["low"] < check["value"] < check["high"]


def test_the_explorer_shows_a_cells_mean_and_one_of_its_real_pairs(report, page):
    run, _ = grid(5)
    page.goto((report / "explorer.html").as_uri())
    shown(page)
    for index, value in CELL.items():
        page.fill(f"#{index}", str(value))
    means = run.mean_probabilities()[*CELL.values()]
    shown(page)
    assert list(map(float, page.locator("#values tr").nth(1).inner_text().split()[1:])) == pytest.approx(
        means, abs=1e-4
    )
    heights = np.array([bar.bounding_box()["height"] for bar in page.locator("#bars .measured").all()])
    assert heights / page.locator("#bars").bounding_box()["height"] == pytest.approx(means, abs=0.01)

    patch = run.patches.filter(replicate=0, **CELL).row(0, named=True)
    original, counterfactual = (
        run.prompts.filter(prompt_id=patch[f"{side}_id"]).row(0, named=True) for side in ("original", "counterfactual")
    )
    assert page.locator("pre").all_text_contents() == [original["text"], counterfactual["text"]]
    answer = counterfactual["groups"][counterfactual["query_group"]][1]
    assert page.locator("#answers td").nth(2).inner_text() == f"{answer} (group 2)"
    marks = {mark.get_attribute("data-letters"): mark.text_content() for mark in page.locator("#original mark").all()}
    assert marks == {
        letter: "{} is in Box {}".format(*original["groups"][group])
        for letter, group in zip("PLR", CELL.values(), strict=True)
    }
    assert page.locator("script[src^=explorer]").count() == 2  # only the two values of i_P that were seen

    before = shown(page)
    page.reload()
    assert shown(page) == before and [page.input_value(f"#{index}") for index in CELL] == ["4", "0", "2"]


def test_the_explorer_follows_the_good_parts_of_a_link_and_names_the_bad_until_the_next_move(report, page):
    page.goto((report / "explorer.html").as_uri() + "#model=huge&i_P=3&i_l=9&i_R=1")
    shown(page)
    assert [page.input_value(index) for index in ("#i_p", "#i_r")] == ["3", "1"]
    assert "asks for model huge, i_l 9," in page.inner_text("#notice")
    page.fill("#i_l", "2")
    assert page.locator("#notice").is_hidden()


@pytest.mark.parametrize("damage", [None, "", 'receive("explorer/0-4.js", "AAAA");'])
def test_the_explorer_shows_no_numbers_while_their_file_fails_and_tries_it_again(report, tmp_path, damage):
    folder = shutil.copytree(report, tmp_path / "copy")
    file = folder / "explorer/0-4.js"
    whole = file.read_bytes()
    file.unlink()
    if damage is not None:
        file.write_text(damage)
    with browser_page(expected="ERR_FILE_NOT_FOUND") as page:
        page.goto((folder / "explorer.html").as_uri())
        shown(page)
        page.fill("#i_p", "4")
        page.wait_for_selector("#failure button")
        assert not "".join(page.locator("#bars, #cell, #values, pre, #answers").all_text_contents())
        file.write_bytes(whole)
        page.click("#failure button")
        shown(page)
        assert "4 P" in page.inner_text("#values") and page.locator("#failure").is_hidden()


def test_on_a_phone_the_sliders_can_be_hit_and_no_cell_is_off_the_screen(report):
    def rightmost(cells):
        return page.locator(cells).evaluate_all(
            "(all) => Math.max(...all.map((at) => at.getBoundingClientRect().right))"
        )

    with browser_page(**PHONE | {"viewport": {"width": 320, "height": 700}}) as page:
        page.goto((report / "explorer.html").as_uri())
        shown(page)
        assert min(slider.bounding_box()["height"] for slider in page.locator("input").all()) >= 44
        assert 0 < rightmost("#values td, #answers td") <= 320
        assert page.locator("#values tr:nth-child(2) td[data-heading$=R]").is_visible()
        page.goto((report / "index.html").as_uri())
        page.click("#claim-u_shape .statement", position={"x": 3, "y": 8})
        page.locator("#claim-u_shape .evidence summary").first.click()
        page.wait_for_selector("#claim-u_shape td[data-heading=outcome]")
        assert 0 < rightmost("#claim-u_shape details[open] td") <= 320


def test_a_figure_that_is_not_current_has_no_page_and_no_claim(tmp_path):
    results = [grid(5)[1]]
    build(tmp_path, {"effects_by_position": results, "mixture_scores": results})
    shutil.rmtree(tmp_path / "report")  # the workflow writes a report into a new folder
    report = build(tmp_path, {"effects_by_position": [replace(results[0], tables=_effects_only(results[0]))]})
    left = {path.name for path in report.rglob("*.*")}
    assert left == {
        "index.html",
        "scorecard.csv",
        *(f"{name}.{suffix}" for name in ("summary", "scorecard", "methods") for suffix in ("tex", "md")),
        "plotly.min.js",
        "effects_by_position.html",
        "effects_by_position.csv",
    }
    assert "prevailing_view" not in (report / "scorecard.csv").read_text()
    index = (report / "index.html").read_text(encoding="utf-8")
    assert "mixture_scores.html" not in index and "snakemake mixture_scores" in index


def _effects_only(result):
    return {name: table for name, table in result.tables.items() if name.startswith("effects")}


def test_when_nothing_passed_the_first_page_gives_accuracies_and_no_effects(tmp_path, page):
    found = Localized(None, 8, "completion", {"paper": 0.11, "completion": 0.31}, None, False, "No layer.")
    judged = verdict(localized=found, failure="It guesses.", accuracy=0.31, accuracy_interval=None)
    failed = replace(grid(5)[1], verdict=judged, failure="It guesses.", tables={})
    page.goto((build(tmp_path, {"effects_by_position": [failed]}) / "index.html").as_uri())
    text = page.inner_text("main")
    assert all(part in text for part in ("No condition passed", "paper 0.11, completion 0.31", "It guesses."))
    assert not page.locator("#scorecard, .swatch").count()


def test_a_report_of_no_figure_lists_the_commands(tmp_path):
    assert "snakemake layer_sweep" in (build(tmp_path, {}) / "index.html").read_text(encoding="utf-8")
