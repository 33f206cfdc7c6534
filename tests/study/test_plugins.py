"""A plugin's settings, and the digests that decide what its edits rerun."""

from pathlib import Path

import pytest

from bindlib.commands.prune import recorded_studies
from bindlib.store.text import parse_yaml
from bindlib.study.records import frozen_path, record, thaw
from tests.studies import study

SOURCE = """
from functools import partial
from bindlib.plugin import Experiment, Figure

FORMS, WORDS = {}, ["a", "b"]
dropped = WORDS.pop()

def register(function):
    FORMS[function.__name__] = function

@register
def short():
    return "moved"

def design(builder):
    return FORMS, WORDS

def count(which, run):
    return {}

figures = [Figure(name, "", "", print, [partial(count, name)]) for name in ("one", "two")]
EXPERIMENT = Experiment("mine", figures, SETTINGS, design, lambda size: size.cost(1, 1))
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(old="", new="", settings="{}", config="{}"):
    Path("mine.py").write_text(SOURCE.replace(old, new).replace("SETTINGS", settings))
    return study({"plugins": ["mine.py"]}, parse_yaml(config))


def run_of(found):
    return found.requests["mine"][0].run


def test_two_tabulators_without_names_do_not_share_a_table():
    found = planned()
    assert len({found.needs(name)[0][1][0].manifest for name in ("one", "two")}) == 2


@pytest.mark.parametrize(("old", "new"), [('"moved"', '"put"'), ("WORDS.pop()", "WORDS.pop(0)")])
def test_an_edit_that_reaches_the_design_indirectly_is_planned_anew(old, new):
    assert run_of(planned()).stem != run_of(planned(old, new)).stem
    assert run_of(planned()).stem == run_of(planned("return {}", "return {}  # nothing")).stem


def test_a_job_reads_a_plugins_settings_as_the_build_did():
    found = planned(
        settings="{'k': None, 'sizes': [], 'word': 'a'}", config="experiments: {mine: {k: 2, sizes: [1], word: 1.10}}"
    )
    record(found)
    settings = run_of(thaw(frozen_path(found))).design.settings
    assert settings == run_of(found).design.settings == '{"k": 2, "sizes": [1], "word": "1.10"}'


def test_without_a_design_it_takes_its_shifts_and_the_studys_width():
    found = planned(", design, lambda size: size.cost(1, 1)", "", "{'shifts': [1]}", "study: {width: 2}")
    assert (run_of(found).design.shifts, run_of(found).design.width) == ((1,), 2)


@pytest.mark.parametrize("settings", ["{'n_groups': 2}", "{'tasks': 'boxs'}", "{'k': {1, 2}}"])
def test_a_bad_default_stops_only_the_plugin(settings):
    found = planned(settings=settings)
    assert found.catalogue.broken["mine"].startswith("mine.py") and found.requests["grid"]


def test_the_runs_of_a_plugin_that_is_broken_for_now_are_held_against_pruning():
    record(whole := planned(), has_succeeded=True)
    record(planned("import partial", "import partal"), has_succeeded=True)
    assert run_of(whole).link in recorded_studies()[0].holds


@pytest.mark.parametrize("key", ["filler_tokens", "filer_tokens"])
def test_its_variants_may_word_the_contexts_otherwise_but_not_by_a_typo(key):
    found = planned("size.cost(1, 1))", f"size.cost(1, 1), lambda design, *_: [design.changed({key}=7)])")
    if key == "filler_tokens":
        assert run_of(found).design.filler_tokens == 7
    else:
        assert "no setting that a design lacks" in found.faults["mine"]
