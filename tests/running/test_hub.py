import socket
import traceback
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

import bindlib
from bindlib.errors import BindlibError
from bindlib.rules.fetch import fetch
from bindlib.running import models
from bindlib.running.random_model import random_network
from bindlib.store.files import read_record
from tests.rules.built import TINY, build, study_of
from tests.running.checkpoints import (
    is_same,
    load,
    point_at,
    refusal,
    save,
    spec_of,
    unplug,
)
from tests.running.checkpoints import own_hub as own_hub
from tests.running.hub import TOKEN, commit_of


def test_a_revision_is_pinned_and_its_commit_loads_with_no_network(hub):
    first = save("first", random_network("tiny", seed=1))
    hub.repositories["org/tiny"] = {"main": save("second"), "v1": first}
    spec = spec_of("org/tiny", revision="v1")
    commit = models.describe(spec).commit
    assert commit == commit_of(first)
    assert "no revision 'v2'" in refusal("org/tiny", revision="v2")
    hub.repositories["org/tiny"]["v1"] = hub.repositories["org/tiny"]["main"]
    assert is_same(load("org/tiny", revision="v1"), random_network("tiny"))
    hub.requests.clear()
    assert is_same(models.load(spec, commit, "cpu"), random_network("tiny", seed=1)) and not hub.requests
    unplug(hub)
    assert is_same(load("org/tiny", revision=commit), random_network("tiny", seed=1))


def test_weights_in_pytorchs_format_are_downloaded_only_if_there_are_no_others(hub):
    both, old = save("both"), save("old")
    for folder in (both, old):
        torch.save(random_network("tiny").state_dict(), folder / "pytorch_model.bin")
    (old / "model.safetensors").unlink()
    hub.repositories = {"org/both": {"main": both}, "org/old": {"main": old}}
    load("org/both")
    assert not any(path.endswith(".bin") for path in hub.requests)
    assert is_same(load("org/old"), random_network("tiny"))


@pytest.mark.parametrize("lost", ["model-00002*", "tokenizer_config.json"])
def test_an_interrupted_download_is_not_taken_for_a_whole_one(hub, monkeypatch, lost):
    hub.repositories["org/tiny"] = {"main": (folder := save("tiny", max_shard_size="600KB"))}
    hub.failing = {next(folder.glob(lost)).name}
    assert "cannot be downloaded" in refusal("org/tiny")
    hub.failing = set()
    with monkeypatch.context() as offline, pytest.raises(BindlibError, match="whole in the cache"):
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        models.load(spec_of("org/tiny"), commit_of(folder), "cpu")
    assert is_same(models.load(spec_of("org/tiny"), commit_of(folder), "cpu"), random_network("tiny"))


@pytest.mark.parametrize("token", [None, "hf_refused", "hf_nöt\x00valid"])
def test_a_gated_model_needs_a_token_and_no_message_or_file_holds_one(hub, monkeypatch, token):
    hub.repositories["org/tiny"], hub.gated = {"main": save("tiny")}, {"org/tiny"}
    if token:
        Path("token").write_text(token)
    with pytest.raises(BindlibError, match=r"org/tiny.*HF_TOKEN") as raised:
        load("org/tiny")
    told = "".join(traceback.format_exception(raised.value))
    assert "hf_refused" not in told and "valid" not in told
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert TOKEN not in repr(models.describe(spec_of("org/tiny")))
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize("source", ["./mine", "models/mine", "mine/of/many"])
def test_a_missing_folder_is_named_with_or_without_a_network(hub, source):
    assert "folder" in refusal(source) and "correct the model's source" in refusal(source)
    unplug(hub)
    assert "folder" in refusal(source) and "correct the model's source" in refusal(source)


def test_a_hub_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(silent.getsockname()[1], monkeypatch)
        assert "cannot be reached" in refusal("org/tiny")


def test_shards_are_downloaded_as_their_index_names_them(hub):
    folder = save("tiny", max_shard_size="600KB")
    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-0", "part[a]-0"))
    for shard in folder.glob("model-0*"):
        shard.rename(shard.with_name(shard.name.replace("model", "part[a]")))
    hub.repositories["org/tiny"] = {"main": folder}
    assert is_same(load("org/tiny"), random_network("tiny"))


def test_a_token_without_access_to_gated_repositories_is_not_taken_for_a_wrong_name(hub):
    hub.repositories["org/tiny"], hub.closed = {"main": save("tiny")}, {"org/tiny"}
    assert "access to gated repositories" in refusal("org/tiny")


def on_the_hub(**settings):
    return study_of(models={"tiny": TINY | {"source": "org/tiny"} | settings})


def replicates():
    return {path: path.stat().st_mtime_ns for path in Path("results/runs").rglob("*.parquet")}


def test_fetching_again_restores_the_pinned_commit_though_the_branch_has_moved(hub):
    hub.repositories["org/tiny"] = {"main": (first := save("first"))}
    fetch(model := on_the_hub().models["tiny"])
    hub.repositories["org/tiny"] = {"main": save("second", random_network("tiny", seed=1)), "old": first}
    files = [Path("cache", file) for file in read_record(model.pin)["downloads"]]
    assert {"model.safetensors", "tokenizer.json"} <= {file.name for file in files}
    for lost in (files, files[-1:]):  # a purge takes old files, and may leave their links
        for file in lost:
            file.resolve().unlink()
        model.fetched.unlink()
        fetch(model)
        assert read_record(model.fetched)["commit"] == commit_of(first) and all(file.exists() for file in files)


@pytest.mark.parametrize("before", [None, "main"])
def test_pinning_the_commit_that_was_run_computes_nothing(hub, before):
    hub.repositories["org/tiny"] = {"main": (folder := save("first"))}
    build(on_the_hub(revision=before))
    stored = replicates()
    build(on_the_hub(revision=commit_of(folder)))
    assert replicates() == stored and bindlib.load_run("results").spec.commit == commit_of(folder)
