import re
from dataclasses import replace
from functools import cache

import polars as pl
import pytest

from bindlib.analysis import effects, logits
from bindlib.report.figure_page import stored_views
from bindlib.store.specs import Design
from tests.datasets import LAYER, N_LAYERS
from tests.mechanisms import L, P, R, answering, staged
from tests.report.captions import caption_faults
from tests.scripted import result, scripted_run
from tests.studies import FIGURES

MODELS = {
    "staged": staged(binding=2, retrieval=LAYER + 1),
    "early": staged(binding=2, retrieval=LAYER),
    "lexical": L,
    "pointer": pl.when(pl.col("condition") == "cut").then(P).otherwise(R),
}
ABSENT = {"kind": "absent", "shifts": (0, 1), "absent": ("none", "query", "target", "both")}
# Each figure's runs, as changes to a whole crossed grid.
RUNS = {
    "layer_sweep": [{"layer_step": 1}],
    "after_retrieval": [{"shifts": (1, 2)}],
    "design_control": [{}, {"kind": "paired", "pairs": 10}],
    "effects_by_position": [{}, {"t_entity": 1}],
    "effects_by_other_indices": [{}],
    "positional_confusion": [{}],
    "positional_logits": [{}],
    "interplay": [{}],
    "agreement": [{}],
    "reflexive_pointer": [ABSENT],
    "absent_entities": [ABSENT],
    "target_knockout": [{"shifts": (0, 1), "cut_target": True}],
    "across_tasks": [{}],
    "across_models": [{}],
    "group_count": [{"n_groups": 10, "contexts": 2}, {}],
    "paraphrases": [{}, {"paraphrase": True}],
    "filler_padding": [{"filler_tokens": 10}, {}],
    "length_control": [{}, {"pad_to": 10}, {"n_groups": 10, "contexts": 2}],
}


@cache
def made(model="staged", replicates=3, **changes):
    design = Design("crossed", 5, 2).changed(**changes)
    run = scripted_run(design, answering(MODELS[model], design.n_groups), replicates)
    return result("other", run, effects.tabulate(run) | (logits.tabulate(run) if design.needs_layer else {}))


def drawn(name, results=None, **options):
    results = [made(**options | changes) for changes in RUNS[name]] if results is None else results
    return FIGURES[name].plot(results)


def notes(chart):
    return " ".join(note for view in chart.views for note in view.notes)


def winners(chart, *columns):
    return set(chart.data.filter(value=1).drop_nulls("effect").select(*columns, "effect").rows())


@pytest.mark.parametrize("name", RUNS)
def test_a_figure_has_numbers_with_intervals_and_titled_axes(name):
    chart = drawn(name)
    assert not any(kind.is_nested() for kind in chart.data.dtypes)
    assert chart.data["low"].is_not_null().any()
    assert not chart.data.is_duplicated().any()
    plot = chart.views[0].plot
    for trace in plot.data:
        assert plot.layout[f"xaxis{trace.xaxis[1:]}"].title.text
        assert plot.layout[f"yaxis{trace.yaxis[1:]}"].title.text


@pytest.mark.parametrize("name", RUNS)
def test_a_caption_names_each_panel_by_its_title_and_no_other(name):
    assert caption_faults(FIGURES[name].caption, stored_views(drawn(name))) == []


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("“the middle”", "the middle", "it leaves out the panel 'the middle'"),
        ("The panel “clean", "The second panel, “clean", "it says 'second panel', but panels move"),
        ("So the", "So “the ends” and the", "no panel is called 'the ends'"),
    ],
)
def test_the_check_of_captions_finds_each_kind_of_fault(old, new, fault):
    caption = " ".join(FIGURES["group_count"].caption.split()).replace(old, new)
    assert caption_faults(caption, stored_views(drawn("group_count"))) == [fault]


@pytest.mark.parametrize("name", RUNS)
def test_one_replicate_of_three_groups_is_drawn_without_intervals(name):
    chart = drawn(name, n_groups=3, replicates=1)
    assert chart.data["low"].is_null().all()
    assert "has no interval" in notes(chart)


@pytest.mark.parametrize("name", RUNS)
def test_a_failed_condition_leaves_its_reason_and_no_plot(name):
    chart = drawn(name, [replace(made(), failure="Accuracy is 0.1.", tables={})])
    assert [view.plot for view in chart.views] == [None]
    assert "Accuracy is 0.1." in notes(chart)
    assert drawn(name, []).views == []


def test_the_bars_are_the_numbers_of_the_table_and_sum_to_one():
    chart = drawn("across_models", model="lexical")
    bars = {trace.name: list(trace.y) for trace in chart.views[0].plot.select_traces({"type": "bar"})}
    assert bars == {effect: [effect == "lexical"] * 5 for effect in effects.possible_effects(5)}
    assert chart.data.group_by("i_p").agg(pl.sum("value"))["value"].to_list() == [1] * 5


def test_the_sweep_shows_each_stage_and_frames_the_layer():
    chart = drawn("layer_sweep")
    stages = ["no effect"] * 2 + ["positional"] * 4 + ["reflexive"] * 2
    assert winners(chart, "layer") == set(enumerate(stages))
    frame = next(chart.views[0].plot.select_traces({"name": f"ℓ = {LAYER}"}))
    assert set(frame.x) == {LAYER - 0.5, LAYER + 0.5}


def test_later_layers_stand_beside_their_own_grid_and_end_with_the_model():
    grids = [replace(made(t_entity=target), experiment="grid") for target in (1, 2)]
    chart = drawn("after_retrieval", [made(shifts=(1, 3)), *grids])
    assert winners(chart, "t_entity", "layer") == {(2, LAYER, "positional"), (2, LAYER + 1, "reflexive")}
    assert f"has {N_LAYERS} layers" in notes(chart)


def test_a_confusion_map_has_the_patched_position_on_its_rows():
    run = scripted_run(Design("crossed", 6, 2), answering((P + 1) % 6, 6))
    (view,) = drawn("positional_confusion", [result("grid", run, effects.tabulate(run))]).views
    assert [row.index(1) for row in view.plot.data[0].z] == [1, 2, 3, 4, 5, 0]


@pytest.mark.parametrize(("n", "chance"), [(3, 1 / 3), (4, 1 / 4), (5, None)])
def test_chance_is_drawn_where_mixed_is_impossible(n, chance):
    chart = drawn("effects_by_position", [made(n_groups=n)])
    lines = [set(trace.y) for trace in chart.views[0].plot.select_traces({"name": "chance"})]
    assert lines == ([{chance}] if chance else [])
    assert ("mixed is impossible" in notes(chart)) == ("mixed" not in chart.data["effect"]) == bool(chance)


def test_an_absent_answer_appears_only_after_retrieval():
    chart = drawn("reflexive_pointer")
    assert winners(chart, "condition", "layer") == {
        ("none", LAYER, "positional"),
        ("target", LAYER, "positional"),
        ("none", LAYER + 1, "reflexive"),
        ("target", LAYER + 1, "absent answer"),
    }
    assert "already wins" not in notes(chart)


@pytest.mark.parametrize("name", ["reflexive_pointer", "absent_entities"])
def test_an_answer_that_is_copied_at_the_layer_brings_a_warning(name):
    assert "already wins 100%" in notes(drawn(name, model="early"))


def test_the_knockout_keeps_cut_and_plain_rows_apart():
    chart = drawn("target_knockout", model="pointer")
    assert winners(chart, "condition") == {("plain", "reflexive"), ("cut", "positional")}


@pytest.mark.parametrize("name", ["target_knockout", "group_count", "filler_padding", "length_control"])
def test_clean_accuracy_is_plotted_where_the_gate_has_not_judged(name):
    assert set(drawn(name).data.filter(pl.col("panel").str.starts_with("clean accuracy"))["value"]) == {1}


def test_runs_are_ordered_by_number_and_the_largest_n_ends_the_padded_series():
    table = drawn("length_control").data.filter(effect="positional")
    assert table.select("panel", "run").rows() == [
        (panel, n) for panel in ("plain", "padded to the length of n = 10") for n in ("5", "10")
    ]


def test_two_runs_of_one_n_get_a_bar_each():
    table = drawn("group_count", [made(), made(kind="paired", pairs=10)]).data.filter(panel="all i_P")
    assert table.group_by("run").agg(pl.sum("value"))["value"].to_list() == [1, 1]


def test_the_design_control_subtracts_paired_from_crossed():
    chart = drawn("design_control", [made("lexical", kind="paired", pairs=10), made()])
    overall = dict(chart.data.filter(panel="all i_P, crossed − paired").select("effect", "value").rows())
    assert overall == {"positional": 1, "lexical": -1, "reflexive": 0, "mixed": 0, "no effect": 0}
    assert re.search(r"\+1.000 \[\+0.\d+, \+1.000\] for positional", notes(chart))


@pytest.mark.parametrize("name", ["design_control", "paraphrases"])
def test_a_comparison_with_one_side_missing_says_so(name):
    assert "A comparison needs" in notes(drawn(name, [made()]))


def test_a_sampled_grid_has_no_agreement_and_says_why():
    chart = drawn("agreement", contexts=3)
    assert chart.views[0].plot is None
    assert "unset contexts" in notes(chart)


def test_a_models_name_is_not_read_as_markup():
    (view,) = drawn("across_models", [replace(made(), model="<b>{0}")]).views
    assert view.plot.layout.annotations[0].text == "&lt;b&gt;{0}"


def test_the_gates_copy_rate_is_not_held_against_the_chance_of_another_n():
    ran = made(n_groups=10, contexts=2, shifts=(0, 1), cut_target=True)
    below_chance = replace(ran.verdict, n_groups=5, copied=0.15)
    assert "already wins" not in notes(drawn("target_knockout", [replace(ran, verdict=below_chance)]))
