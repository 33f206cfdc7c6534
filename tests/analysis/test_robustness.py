"""Scripted models whose verdict depends on exactly one of the analyst's choices."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bindlib.analysis import effects
from bindlib.analysis.claims import CLAIMS, judge
from bindlib.analysis.robustness import flips as flips_in
from bindlib.analysis.robustness import outcomes
from bindlib.errors import BindlibError
from bindlib.experiments.robustness import tables as robustness
from bindlib.experiments.robustness.experiment import robustness as figure_of
from bindlib.report.summary import scorecard_table, summarize
from bindlib.store.schemas import Replicate, with_columns
from bindlib.store.specs import Design
from tests.datasets import LAYER
from tests.mechanisms import QUERY, L, P, R, answering
from tests.report.study import build
from tests.scripted import result, scripted_run
from tests.studies import study

N = 6
FEW = {"shifts": [1], "offsets": [[-1]]}  # choices
AT_AN_END, FOUR_TOKENS = P.is_in([0, N - 1]), pl.col("positions").list.len() == 4


def design_of(**block):
    (request,) = study({"experiments": {"robustness": [{"n_groups": N, **block}]}}).requests["robustness"]
    return request.run.design


def results(middle, is_wrong=lambda prompts: np.zeros(len(prompts), bool), **block):
    """Of the grid and of `robustness`, for a model that is positional at the ends."""
    script = answering(pl.when(AT_AN_END).then(P).otherwise(middle), N)
    grid, varied = (scripted_run(design, script) for design in (Design("crossed", N, 2), design_of(**block)))
    marked = [Replicate(with_columns(prompts, correct=~is_wrong(prompts)), rows) for prompts, rows in varied.sources]
    return {
        "effects_by_position": [result("grid", grid, effects.tabulate(grid))],
        "robustness": [result("robustness", varied, robustness.tabulate(replace(varied, sources=marked)))],
    }


def flips(current, claim="lexical_leads"):
    return judge(CLAIMS[claim], "scripted", current).flips


def test_a_verdict_that_no_choice_changes_is_not_marked():
    current = results(L)
    assert flips(current) == flips(current, "u_shape") == []
    assert list(outcomes(current["robustness"][0].tables["robustness"], "u_shape").values()) == ["holds"] * 32


@pytest.mark.parametrize(
    ("reverses", "named"),
    [
        (pl.col("layer") > LAYER, ["ℓ+1"]),
        (FOUR_TOKENS, ["the last 4 tokens"]),
        (FOUR_TOKENS & (pl.col("layer") == LAYER - 2), ["ℓ−2 and the last 4 tokens"]),
    ],
)
def test_the_fewest_choices_that_flip_a_verdict_are_named(reverses, named):
    current = results(pl.when(reverses).then(R).otherwise(L))
    assert flips(current) == named and flips(current, "u_shape") == []


def test_an_undecided_verdict_is_marked_with_the_choices_that_decide_it():
    layer, toss = pl.col("layer"), (L + R + P) % 2 == 0
    current = results(pl.when((layer < LAYER) | ((layer == LAYER) & toss)).then(L).otherwise(R))
    assert judge(CLAIMS["lexical_leads"], "scripted", current).outcome == "undecided"
    assert {"ℓ−1 (holds)", "ℓ+1 (fails)"} <= set(flips(current))


def test_a_lead_that_comes_from_wrongly_answered_counterfactuals_flips_without_them():
    def is_wrong(prompts):
        return np.array(prompts["prompt_id"]) % (4 + N) == 4 + 2  # each context's question about group 2

    current = results(pl.when(P == 2).then(L).when((L + R) % 3 == 0).then(R).otherwise(QUERY), is_wrong)
    assert flips(current) == ["both prompts right"]


def test_rows_whose_original_is_answered_wrongly_are_left_out_too():
    table = results(L, lambda prompts: np.array(prompts["prompt_id"]) % (4 + N) < 4)["robustness"][0].tables[
        "robustness"
    ]
    assert set(table.filter(kept="both prompts right").select("rows_kept", "outcome").rows()) == {(0, "not run")}


def test_combinations_without_rows_are_counted_as_not_run_and_flip_nothing():
    (evidence,) = judge(CLAIMS["u_shape"], "scripted", results(L, lambda all: np.ones(len(all), bool), **FEW)).evidence
    assert (evidence.combinations, evidence.flips) == ("holds in 4, not run in 4", [])


def test_a_choice_that_leaves_a_verdict_undecided_is_named():
    toss = (pl.col("layer") > LAYER) & ((L + R + P) % 2 == 0)
    assert "ℓ+1 (undecided)" in flips(results(pl.when(toss).then(R).otherwise(L), **FEW))


def test_what_the_smaller_sample_alone_leaves_undecided_is_blamed_on_no_choice():
    outcomes = {"": "undecided", "ℓ−1": "undecided", "ℓ+1": "fails"}
    table = pl.DataFrame({"claim": "u_shape", "choices": list(outcomes), "outcome": list(outcomes.values())})
    assert flips_in(table, "u_shape", "holds") == ["ℓ+1"]


def test_no_combination_is_judged_where_the_gate_found_no_tokens_that_carry_the_signal():
    (varied,) = results(L, **FEW)["robustness"]
    chart = figure_of([replace(varied, verdict=replace(varied.verdict, unjudged="Too few move."))])
    assert set(chart.data.select("outcome", "reason").rows()) == {("not run", "Too few move.")}
    assert chart.views[0].text.rows[0][1:] == ["not run\nToo few move.", "not run in 8", "–"]


def test_the_authors_count_a_tie_as_lexical_and_drop_rows_without_an_effect():
    # In the middle, i_R takes 5 values: it answers at two or three of them, and one i_L in five ties with it.
    table = results(pl.when(R < 3).then(R).otherwise(QUERY))["robustness"][0].tables["robustness"]
    leads = table.filter(claim="lexical_leads")
    assert leads.filter(choices="").select("first", "second").row(0) == pytest.approx((0, 0.5))
    assert leads.filter(choices="the authors' count").select("first", "second").row(0) == pytest.approx((0.2, 0.8))


def test_the_usual_choices_give_the_grids_own_numbers():
    current = results(pl.when((pl.col("original_id") + pl.col("counterfactual_id")) % 3 == 0).then(R).otherwise(L))
    usual = current["robustness"][0].tables["robustness"].filter(claim="lexical_leads", choices="")
    expected = judge(CLAIMS["lexical_leads"], "scripted", current).weakest.estimate
    assert expected.error > 0 and usual.select("value", "low", "high").row(0) == pytest.approx(expected[:3])


@pytest.mark.parametrize("sample", [{"contexts": 3}, {"design": "paired", "pairs": 60}])
def test_a_sample_of_the_grid_keeps_the_ties_that_the_authors_count(sample):
    table = results(R, **sample)["robustness"][0].tables["robustness"]
    assert table.filter(claim="lexical_leads", choices="the authors' count")["first"].item() > 0


def test_a_block_lists_its_layers_and_offsets_and_the_usual_ones_are_always_there():
    table = results(L, shifts=[], layers=[1, 7], offsets=[-3, -1])["robustness"][0].tables["robustness"]
    assert set(table["layer"]) == {1, LAYER, 7} and set(table["tokens"]) == {"the last token", "offsets -1, -3"}


@pytest.mark.parametrize("block", [{"offsets": [[0]]}, {"offsets": [[]]}, {"layers": [-1]}, {"offsets": [[-1]] * 17}])
def test_a_list_that_cannot_be_patched_is_refused_by_its_key(block):
    with pytest.raises(BindlibError, match=rf"experiments\.robustness\.0\.{next(iter(block))}"):
        design_of(**block)


def test_the_scorecard_and_the_page_name_the_flip(tmp_path):
    current = results(pl.when(pl.col("layer") > LAYER).then(R).otherwise(L))
    marked = scorecard_table(summarize(current)).select("claim", "combinations", "flips")
    assert set(marked.rows()) == {("u_shape", "holds in 32", None), ("lexical_leads", "holds in 24, fails in 8", "ℓ+1")}
    assert (build(tmp_path, current) / "index.html").read_text().count("⇄ flips with ℓ+1") == 1
    assert figure_of(current["robustness"]).views[0].text.rows[1][1:] == ["holds", "holds in 24, fails in 8", "ℓ+1"]
    layout = figure_of(current["robustness"]).views[0].plot.layout
    assert layout.yaxis.title.text == "difference in positional share"
    assert layout.shapes[0].y0 == 0.05 and "needed: 0.05" in [note.text for note in layout.annotations]
