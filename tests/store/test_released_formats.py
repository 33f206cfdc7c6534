"""Results that a release has stored must always open. The folders beside this file are never rewritten."""

import shutil
from pathlib import Path

import pytest

import bindlib
from bindlib.commands.pack import unpack
from bindlib.store.files import read_record
from bindlib.store.verdicts import parse_verdict
from bindlib.study.overlays import merge_config
from bindlib.study.study import read_study
from tests.rules.built import SIZES, build, study_of


def test_a_run_of_format_1_opens_whole():
    run = bindlib.load_run(Path(__file__).with_name("format-1"), "grid", model="tiny")
    assert (len(run.prompts), len(run.patches), run.spec.layer) == (18, 27, 1)
    assert run.patches["logits"][0].to_list() == pytest.approx([-0.4406, -0.7208, 1.2982], abs=1e-4)
    assert run.mean_probabilities().sum() == pytest.approx(27)


def test_a_verdict_of_format_1_that_has_no_layer_of_its_own_opens_with_its_models():
    verdict = parse_verdict(read_record(Path(__file__).with_name("format-1-verdict.json")))
    assert (verdict.passed, verdict.layer, verdict.layer_failure, verdict.rises) == (True, 1, None, [])


def test_a_build_takes_up_the_replicates_of_format_1(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (stored,) = shutil.copytree(Path(__file__).with_name("format-1"), Path("results")).rglob("*.parquet")
    written = stored.stat().st_mtime_ns
    build(study_of(study=SIZES | {"n_groups": 3}))
    assert bindlib.load_run("results").sources[0] == stored and stored.stat().st_mtime_ns == written


def test_a_pack_of_format_1_unpacks_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert unpack(Path(__file__).with_name("format-1-pack.zip"), None).figures == ["effects_by_position"]
    run = bindlib.load_run("results", study="wording-b")
    assert (len(run.patches), run.spec.layer) == (4 * 4**3, 1)


def test_a_pack_of_format_2_opens_whole_with_its_plugin_its_edits_and_its_scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "mine" in unpack(Path(__file__).with_name("format-2-pack.zip"), None).figures
    grid, mine, scanned = (bindlib.load_run("results", name) for name in ("grid", "mine", "scanned"))
    assert (len(grid.patches), grid.spec.prompting.offsets) == (27, (-1, -2))
    assert [edit["site"] for edit in mine.patches["edits"][0]] == ["module:mlp", "residual"]
    assert (len(scanned.rows), scanned.pairs["layout"].to_list()) == (8, [0, 1])
    assert mine.patches["logits"][0].to_list() == pytest.approx([0.1885, -2.1489, 1.2438], abs=1e-4)


def test_a_pack_of_format_3_opens_whole_with_its_circuit_and_its_estimates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpack(Path(__file__).with_name("format-3-pack.zip"), None)
    grid, found, estimated = (bindlib.load_run("results", name) for name in ("grid", "found", "estimated"))
    assert (len(grid.patches), len(found.edges), len(estimated.rows), len(estimated.checks)) == (27, 1, 32, 2)
    assert found.nodes["exact"].to_list() == pytest.approx([-1.6459, 1.3577, 0.6872, -0.2784], abs=1e-4)
    assert found.plot().data and found.plot("curve").data


def test_a_build_takes_up_the_scan_of_format_2_without_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = unpack(Path(__file__).with_name("format-2-pack.zip"), None).config
    before = bindlib.load_run("results", "scanned").rows
    monkeypatch.setattr("bindlib.running.models.load", None)
    build(read_study(merge_config([config])), "scanned")
    after = bindlib.load_run("results", "scanned")
    assert after.rows.equals(before) and "change" in after.summary().columns
