"""Bad input ends a build early and plainly."""

import re

import pytest

from tests.workflow.project import Project


@pytest.mark.parametrize(
    ("target", "changes", "message"),
    [
        ("all", {"study": {"n_group": 5}}, "Did you mean 'n_groups'"),
        ("group_count", {"experiments": {"group_count": [{"n_groups": [30]}]}}, "n_groups is 30"),
    ],
)
def test_a_bad_config_stops_before_any_job_with_one_message(tmp_path, target, changes, message):
    output = Project(tmp_path).run(target, succeeds=False, **changes)
    assert output.count(message) == 1 and "Traceback" not in output
    assert not (tmp_path / "results").exists()


def test_a_prompt_beyond_the_context_is_refused_before_any_patching(tmp_path):
    long = {"filler_padding": [{"filler_tokens": [6000]}]}
    output = Project(tmp_path).run("filler_padding", "--cores", "1", succeeds=False, experiments=long)
    assert re.search(r"has 18,0\d\d tokens, but the context of tiny is 16,384", output)
    assert not list(tmp_path.glob("results/runs/**/*.parquet"))


def test_a_model_that_cannot_do_the_task_ends_with_its_accuracy_in_each_style_and_no_effects(tmp_path):
    project = Project(tmp_path)
    output = project.run(succeeds=False, gate={"min_accuracy": 0.9}, models={"tiny": {"layer": "auto"}})
    assert re.search(r"No condition passed.*paper 0\.\d\d, prefill 0\.\d\d, completion 0\.\d\d", output, re.DOTALL)
    assert "Traceback" not in output and not project.replicates()
    assert "under the gate" in (project.results / "figures/effects_by_position.json").read_text()
    assert not (project.results / "figures/effects_by_position.csv").read_text().strip("\ufeff\r\n")


def test_the_papers_study_is_planned_in_forty_model_jobs_without_a_network(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    output = Project(tmp_path, {}, preset="paper").run("everything", "-n")
    jobs = re.findall(r"output: results/(?:jobs/([^/]+)/(gate|patch)-|runs/([^/]+)/boxes/localize)", output)
    assert len({model for model, rule, _ in jobs if rule == "patch"}) == 10 and len(jobs) <= 40
