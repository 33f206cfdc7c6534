import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from typer.testing import CliRunner

from bindlib.analysis.checks import Wanted
from bindlib.cli import app
from bindlib.commands.decide import configs, offers
from bindlib.commands.plan import plan
from bindlib.engine.executor import Executor
from bindlib.errors import BindlibError
from bindlib.rules import pages
from bindlib.store.results import Result
from bindlib.store.schemas import Replicate, with_columns
from bindlib.study.enlarging import config_for, only
from bindlib.study.progress import Progress
from tests.mechanisms import wavering
from tests.rules.built import GATE, SIZES, TINY, build, study_of
from tests.scripted import verdict
from tests.studies import PRESETS, ROOT, study

SETTINGS = {
    "models": {"tiny": TINY},
    "study": SIZES | {"n_groups": 5, "replicates": 3},
    "gate": GATE,
    "experiments": {"filler_padding": [{"filler_tokens": [5]}]},
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def built(monkeypatch):
    """A study of a model whose lexical share leads, at too few replicates to show it."""
    run = Executor.run

    def scripted(executor, replicate):
        prompts, patches = run(executor, replicate)
        if patches["layer"].null_count == 0 and patches["i_r"].null_count == 0:
            patches = with_columns(patches, **wavering(5)(pl.DataFrame(patches), np.random.default_rng(0)))
        return Replicate(prompts, patches)

    monkeypatch.setattr(Executor, "run", scripted)
    return build(study_of(**SETTINGS))


def asked(study, experiment):
    return {
        (request.run.model.name, request.run.condition.task.name, request.run.design): request.replicates
        for request in study.requests[experiment]
    }


@pytest.mark.parametrize(
    ("experiment", "like", "change", "others"),
    [
        ("grid", {}, {}, 0),
        ("grid", {}, {"width": 3}, 0),
        ("agreement", {}, {}, 0),
        ("absent_entities", {}, {}, 0),
        ("group_count", {"n_groups": 20}, {}, 0),
        ("probes", {}, {"n_groups": 20}, 0),
        ("paraphrases", {"paraphrase": True}, {}, 1),
        ("filler_padding", {"filler_tokens": 20}, {}, 1),
        ("filler_padding", {"filler_tokens": 20}, {"filler_tokens": 500}, 1),
        ("length_control", {"pad_to": 20}, {}, 2),
    ],
)
def test_the_config_change_adds_the_wanted_run_with_its_controls_and_keeps_the_rest(experiment, like, change, others):
    before = study(PRESETS / "smollm3.yaml")
    model, task, design = next(key for key in asked(before, experiment) if like.items() <= vars(key[2]).items())
    wanted = Wanted(Result(experiment, model, task, design, 6, verdict(), None, {}), replace(design, **change), 40)
    overlay = yaml.safe_load(config_for(before, {"a claim": [wanted]}, []))
    after, added = (
        asked(study(PRESETS / "smollm3.yaml", overlay), experiment),
        asked(only(before, [wanted]), experiment),
    )
    assert added[model, task, wanted.design] == 40 and len(added) == 1 + others
    assert after == asked(before, experiment) | added
    if "width" in change:
        assert next(iter(after)) == (model, task, wanted.design)


def test_the_config_change_names_a_users_task_by_its_file_and_a_comparisons_runs_once():
    shutil.copytree(ROOT / "bindlib/tasks/data", "mine: [2]")
    before = study_of(study=SIZES | {"tasks": "mine: [2]/music.yaml"})
    results = [Result("paraphrases", *key, 2, verdict(), None, {}) for key in asked(before, "paraphrases")]
    overlay = yaml.safe_load(config_for(before, {"phrasing": [Wanted(one, one.design, 9) for one in results]}, []))
    assert [entry.get("tasks") for entry in overlay["experiments"]["paraphrases"]] == [None, ["mine: [2]/music.yaml"]]


def test_the_price_is_that_of_the_replicates_that_the_change_adds_and_they_decide_the_claim(built):
    (offer,) = (offer for offer in offers(built) if offer.claim == "lexical_leads")
    (config,) = configs(built, [offer])
    enlarged = study_of(**SETTINGS | yaml.safe_load(config))
    assert offer.work.rows == (offer.way.runs[0].replicates - 3) * 5**3 == plan(enlarged, [offer.figure])[-1].left.rows
    assert "lexical_leads" not in [offer.claim for offer in offers(build(enlarged))]
    assert [one.work.rows for one in offers(built) if one.claim == "lexical_leads"] == [0]


def test_the_command_lists_the_cheapest_claim_first_and_the_page_gives_the_same_change(built):
    found = offers(build(built, "filler_padding"))
    tokens = [offer.work.tokens for offer in found if offer.work]
    assert len(tokens) > 1 and tokens == sorted(tokens)
    Path("own.yaml").write_text(yaml.safe_dump(SETTINGS))
    output = CliRunner().invoke(app, ["plan", "--decide", "--configfile", "own.yaml"], catch_exceptions=False).output
    (offer,) = (offer for offer in found if offer.claim == "lexical_leads")
    replicates = offer.way.runs[0].replicates
    entry = f"- {{models: [tiny], tasks: [boxes], t_entity: [2], n_groups: [5], replicates: {replicates}}}"
    assert entry in output

    progress = Progress(built)
    pages.draw(built, "effects_by_position", progress.stamps["effects_by_position"])
    pages.report(built, ["effects_by_position"], progress.report_stamp)
    page = (built.folders.report / "index.html").read_text(encoding="utf-8")
    assert entry in page and f"About {replicates} replicates" in page
    row = pl.read_csv(built.folders.report / "scorecard.csv").filter(claim="lexical_leads").row(0, named=True)
    assert (row["leans"], row["replicates_needed"], row["to_decide"]) == ("holds", replicates, offer.way.text)


def test_a_study_without_results_is_told_to_run_first():
    with pytest.raises(BindlibError, match=r"--decide needs results.*bindlib run"):
        offers(study_of())
