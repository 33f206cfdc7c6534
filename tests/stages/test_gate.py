import pytest

from bindlib.figures.setup import task_table
from bindlib.stages.pages import results_for
from bindlib.store.files import read_record, write_record
from tests.stages.built import build, study_of

SIZES = {"grid": [{"n_groups": [3, 4, 6]}], "natural_errors": [{"n_groups": [6]}]}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_with_more_groups_than_the_study_is_judged_at_its_own_n():
    study = build(study_of(experiments=SIZES))
    verdicts = [result.verdict for result in results_for(study, "effects_by_position")]
    assert [verdict.n_groups for verdict in verdicts] == [4, 4, 6]
    assert [verdict.example.count(" is in Box ") for verdict in verdicts] == [4, 4, 6]
    assert task_table(results_for(study, "task_table")).data["n"].to_list() == [4, 6]


def test_a_failure_at_a_larger_n_stops_only_the_patches_at_that_n():
    study = build(study_of(experiments=SIZES))
    path = study.requests["grid"][-1].run.condition.verdict
    write_record(path, read_record(path) | {"failure": "It guesses."})
    results = results_for(build(study, "natural_errors"), "natural_errors")
    failures = {(result.experiment, result.design.n_groups): result.failure for result in results}
    assert failures == {("natural_errors", 6): None, ("grid", 3): None, ("grid", 4): None, ("grid", 6): "It guesses."}
