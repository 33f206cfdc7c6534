"""Replicates are reused exactly when they are still right."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import bindlib
from bindlib.designs.builder import Builder, Dataset
from bindlib.running import random_model
from bindlib.store.files import read_record, write_record
from bindlib.store.parquet import header_of, open_table
from bindlib.store.schemas import with_columns
from bindlib.store.specs import RunSpec
from bindlib.study.progress import Progress
from tests.conftest import save_tiny_model
from tests.rules.built import SIZES, TINY, build, study_of


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replicates():
    return {path: path.stat().st_mtime_ns for path in Path("results/runs").rglob("*.parquet")}


def tiny(**settings):
    return study_of(models={"tiny": TINY | settings})


def test_an_instruction_or_system_turn_that_is_in_no_prompt_computes_nothing():
    build(tiny())
    stored = replicates()
    build(tiny(instruction="Be brief.", system="You are terse."))
    assert replicates() == stored


def test_another_chat_frame_is_another_run(monkeypatch):
    runs = [(build(tiny(prompt="paper", **more)), bindlib.load_run("results"))[1] for more in ({}, {"system": "Hush."})]
    assert ["Hush." in run.prompts["text"][0] for run in runs] == [False, True]
    monkeypatch.setattr(random_model, "CHAT_TEMPLATE", "Well." + random_model.CHAT_TEMPLATE)
    monkeypatch.setattr("bindlib.study.jobs.FRAME_VERSION", 99)
    build(tiny(prompt="paper"))
    assert bindlib.load_run("results").prompts["text"][0].startswith("Well.")


@pytest.mark.parametrize(("system", "is_reused"), [(None, True), ("Hush.", False)])
def test_a_run_stored_without_its_frame_is_taken_up_only_if_its_prompts_are_the_same(monkeypatch, system, is_reused):
    with monkeypatch.context() as release:  # 1.0 hashed the revision, and no frame
        release.setattr(Dataset, "frame", None)
        release.setattr(RunSpec, "essential", property(replace))
        release.setattr("bindlib.running.runner.__version__", "1.0.0")
        build(tiny(prompt="paper", revision="main"))
    stored = replicates()
    models = {"tiny": TINY | {"prompt": "paper", "system": system}}
    build(study_of(models=models, study=SIZES | {"replicates": 3}))
    run = bindlib.load_run("results")
    computed_by = [header_of(open_table(path))["versions"]["bindlib"] for path in run.sources]
    assert computed_by.count("1.0.0") == 2 * is_reused and run.patches["replicate"].max() == 2
    assert stored.items() < replicates().items()


def stored_by(release, monkeypatch, study):
    with monkeypatch.context() as earlier:
        earlier.setattr("bindlib.running.runner.__version__", release)
        earlier.setattr("bindlib.study.jobs.VERDICT_VERSION", 0)
        build(study())
    return replicates()


@pytest.mark.parametrize(
    ("release", "scales", "is_kept"), [("1.0.0", True, False), ("1.0.0", False, True), ("1.1.0", True, True)]
)
def test_replicates_of_a_model_that_1_0_ran_wrongly_are_computed_again(monkeypatch, release, scales, is_kept):
    config = save_tiny_model(Path("model")) / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"floor_scale": 8192, "attn_temperature_tuning": scales})
    )
    stored = stored_by(release, monkeypatch, partial(tiny, source="model"))
    build(tiny(source="model"))
    assert replicates().keys() == stored.keys()
    assert {replicates()[path] == time for path, time in stored.items()} == {is_kept}


def test_only_the_replicates_that_1_1_split_otherwise_are_computed_again(monkeypatch):
    monkeypatch.setattr("bindlib.upgrade.replicates.models", SimpleNamespace(BPE=()))  # so the tiny model's is no BPE
    prompt_table = Builder.prompt_table

    def missplit(builder):
        table = prompt_table(builder)
        if (builder.design.kind, builder.replicate) != ("crossed", 1):
            return table
        return with_columns(table, token_ids=[[*ids[:-1], 9, ids[-1]] for ids in table["token_ids"].to_pylist()])

    with monkeypatch.context() as release:
        release.setattr(Builder, "prompt_table", missplit)
        stored = stored_by("1.1.0", monkeypatch, tiny)
    build(tiny())
    run = bindlib.load_run("results")
    assert [path for path, time in stored.items() if replicates()[path] != time] == run.sources[1:]


def test_a_table_is_not_current_once_its_verdict_names_another_layer():
    study = build(tiny())
    ((request, (table,)),) = study.needs("effects_by_position")
    path = request.run.condition.verdict
    assert Progress(study).is_whole(table)
    write_record(path, read_record(path) | {"layer": 2})
    assert Progress(study).pending_shards(table)
    earlier = table.manifest.read_bytes()
    build(study)
    assert Progress(study).is_whole(table) and bindlib.load_run("results").spec.layer == 2
    table.manifest.write_bytes(earlier)  # as if the build had been killed before the analysis
    assert not Progress(study).is_whole(table)
