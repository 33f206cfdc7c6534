"""What the pages, the methods paragraph and a build's last lines say of the tokens, the scoring and the gate."""

from dataclasses import replace

import polars as pl
import pytest

from bindlib.analysis import effects
from bindlib.commands import outcome
from bindlib.experiments.across_models import across_models
from bindlib.experiments.grid.tasks import task_table
from bindlib.experiments.training_curve import training_curve
from bindlib.figures.settings import with_settings
from bindlib.report.prose import finding, methods
from bindlib.report.summary import summarize
from bindlib.store.setups import Setup
from bindlib.store.specs import Design
from bindlib.study.config import GateConfig
from tests.mechanisms import P, answering
from tests.scripted import result, scripted_run

THREE = (-1, -2, -3)


def measured(offsets=(-1,), **verdict):
    """A run at n = 5 whose originals are all answered rightly. The gate found 0.9, at n = 10."""
    run = scripted_run(Design("crossed", 5, 2), answering(P, 5))
    found = result("grid", run, effects.tabulate(run))
    return replace(found, offsets=offsets, verdict=replace(found.verdict, offsets=list(offsets), **verdict))


def summary_of(found):
    return summarize({"effects_by_position": [found]})


def last_lines(monkeypatch, *results):
    monkeypatch.setattr(outcome, "_results", lambda *_: results)
    return "\n".join(outcome.outcome(None, []))


def test_the_tokens_and_the_scoring_stand_in_the_settings_the_task_table_and_the_methods():
    found = measured(THREE, all_forms=True, unjudged="Too few move.")
    chart, table = with_settings(across_models([found]), [found]), task_table([found])
    for text in (chart.views[0].settings[-1], chart.data["settings"][0]):
        assert "all_forms: true, offsets: [-1, -2, -3]" in text
    assert table.data.select("offsets", "all_forms", "unjudged").row(0) == ("[-1, -2, -3]", True, "Too few move.")
    cells = " ".join(table.views[0].text.rows[0])
    assert all(words in cells for words in ("all forms together", "the last 3 tokens", "Too few move."))
    text = methods(summary_of(found))
    assert "patching the last 3 tokens and scoring each candidate by the first tokens of all its forms" in text
    assert "no claim was judged" in text
    assert "the last token and scoring each candidate by the first token of one form" in methods(summary_of(measured()))


def test_a_design_that_does_not_patch_the_conditions_tokens_says_nothing_of_them():
    found = replace(measured(THREE), offsets=None)
    chart = with_settings(across_models([found]), [found])
    assert "offsets" not in " ".join([*chart.views[0].settings, *chart.data["settings"]])


def test_runs_on_one_page_that_patch_different_tokens_are_named():
    def notes(offsets):
        return " ".join(across_models([measured(), replace(measured(offsets), model="other")]).views[0].notes)

    assert "different tokens" in notes(THREE) and "The last 3 tokens: other, boxes" in notes(THREE)
    assert "token" not in notes((-1,))


@pytest.mark.parametrize(
    ("gate", "stated"),
    [({}, {"accuracy", "mass"}), ({"min_mass": 0}, {"accuracy"}), ({"min_accuracy": 0}, set())],
)
def test_the_methods_state_only_the_tests_that_the_gate_made(gate, stated):
    text = methods(summary_of(replace(measured(), setup=Setup(gate=GateConfig(**gate).model_dump()))))
    assert {test for test, words in {"accuracy": "reached", "mass": "held"}.items() if words in text} == stated


def test_a_run_at_another_n_than_the_gates_is_given_its_own_n_and_accuracy(monkeypatch):
    for experiment in ("grid", "group_count"):
        lines = last_lines(monkeypatch, replace(measured(), experiment=experiment))
        assert "n = 5: accuracy 1.00" in lines and "n = 10" not in lines
    (model,) = summary_of(measured())
    assert "with 5 groups" in (text := finding(model, model.conditions[0])) and "answers 100% of" in text


def test_the_gates_accuracy_is_named_as_such_where_a_run_has_none_of_its_own(monkeypatch):
    found = measured(warnings=["it mumbles."])
    probes = replace(found, experiment="probes", tables={})
    padded = replace(found, experiment="length_control", design=Design("crossed", 4, 2, pad_to=10))
    lines = last_lines(monkeypatch, probes, padded)
    assert all(f"n = {n}: accuracy 0.90 at the gate's n = 10" in lines for n in (4, 5)) and lines.count("mumbles") == 1
    accuracy = training_curve([found]).data.filter(pl.col("quantity") == "accuracy")
    assert accuracy["panel"].item() == "clean accuracy, at the gate's n = 10"
