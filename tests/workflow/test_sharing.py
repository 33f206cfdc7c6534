"""`bindlib run` as a person sees it, studies side by side, and one that moves to a colleague."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest
import yaml

import bindlib
from bindlib.commands.pack import unpack
from bindlib.commands.project import parse, study_of
from bindlib.commands.prune import recorded_studies, unreached
from bindlib.store.files import read_record
from bindlib.study.records import record, thaw
from tests.conftest import save_tiny_model

pytestmark = pytest.mark.xdist_group("sharing")
CONFIG = {
    "models": {"tiny": {"source": "random:tiny", "prompt": "completion", "layer": 1}},
    "study": {"models": ["tiny"], "n_groups": 4, "replicates": 3},
    "gate": {"min_accuracy": 0, "replicates": 1},
    "compute": {"threads": 1},
}


def command(folder, *arguments, succeeds=True):
    done = subprocess.run(
        [Path(sys.executable).with_name("bindlib"), *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def started(folder):
    (folder / "config.yaml").write_text(yaml.safe_dump(CONFIG))
    return folder


def replicates(folder):
    return {path.relative_to(folder): path.stat().st_mtime_ns for path in folder.glob("results/runs/*/*/*/*.parquet")}


@pytest.fixture(scope="module")
def sender(tmp_path_factory):
    """With what its first build printed."""
    folder = started(tmp_path_factory.mktemp("sender"))
    (folder / "b.yaml").write_text("name: wording-b\nstudy: {replicates: 4}")
    printed = command(folder, "run", "effects_by_position")
    command(folder, "run", "effects_by_position", "--configfile", "b.yaml")
    command(folder, "pack", "b.zip", "--configfile", "b.yaml")
    return folder, printed


def test_a_build_prints_few_lines_and_ends_with_its_result(sender):
    folder, printed = sender
    table = pl.read_csv(folder / "results/figures/effects_by_position.csv").filter(effect="positional")
    assert len(lines := printed.splitlines()) < 20 and "wildcards" not in printed
    assert "tiny (random:tiny): prompt style completion, ℓ = 1 of 4 layers" in lines
    assert f"    positional {table['count'].sum() / table['rows'].sum():.2f}, lexical" in printed
    assert lines[-1] == str(folder / "results/figures/effects_by_position.html")
    assert "Building DAG" in command(folder, "run", "effects_by_position", "--verbose")


def test_a_plan_gives_minutes_only_for_a_model_that_has_run_here(sender, tmp_path):
    larger = "--config", "study={replicates: 5000}"
    assert "minutes are unknown" in command(started(tmp_path), "plan", *larger)
    assert "minutes are unknown" not in command(sender[0], "plan", *larger)


def test_named_studies_keep_their_own_figures_over_shared_runs(sender):
    results = sender[0] / "results"
    rows = [
        pl.read_csv(home / "figures/effects_by_position.csv")["rows"][0]
        for home in (results, results / "studies/wording-b")
    ]
    first, second = (bindlib.load_run(results, study=name) for name in ("", "wording-b"))
    assert rows[1] * 3 == rows[0] * 4 and second.sources[:3] == first.sources
    with pytest.raises(bindlib.BindlibError, match="'study': 'wording-b'"):
        bindlib.load_run(results)
    assert (
        "wording-b  bindlib run --configfile b.yaml" in (listed := command(sender[0], "prune"))
        and "\n0 unreached" in listed
    )


def test_a_colleague_draws_an_unpacked_study_and_their_own_without_computing(sender, tmp_path):
    advice = command(started(tmp_path), "unpack", str(sender[0] / "b.zip")).splitlines()[-1].split()
    before, figure = replicates(tmp_path), "results/studies/wording-b/figures/effects_by_position.csv"
    assert len(bindlib.load_run(tmp_path / "results").sources) == 4
    assert "\n0 unreached" in command(tmp_path, "prune")
    command(tmp_path, *advice[1:])
    assert "rule patch" not in command(tmp_path, "run", "effects_by_position", "-n")
    assert (tmp_path / figure).read_bytes() == (sender[0] / figure).read_bytes() and replicates(tmp_path) == before
    assert " 0 files added" in command(tmp_path, "unpack", str(sender[0] / "b.zip"))


def test_an_unpacked_study_takes_only_the_resources_of_the_receivers_config(sender, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = {"models": {"tiny": {"options": {"rms_norm_eps": 0.5}}}, "experiments": {"mine": [{}]}, "authors_data": "a"}
    Path("config.yaml").write_text(yaml.safe_dump(mine | {"plugins": ["gone.py"], "compute": {"threads": 3}}))
    theirs = study_of(parse(["--configfile", str(unpack(sender[0] / "b.zip", None).config)]))
    sent = thaw(Path("results", read_record(Path("results/studies/wording-b.json"))["unpacked"])).config
    assert theirs.config.model_dump(exclude={"compute"}) == sent.model_dump(exclude={"compute"})
    assert theirs.config.compute.threads == 3


def test_what_was_sent_is_kept_whatever_is_built_under_its_name_and_other_weights_are_refused(
    sender, tmp_path, monkeypatch
):
    monkeypatch.chdir(started(tmp_path))
    flags = ["--configfile", str(unpack(sender[0] / "b.zip", None).config), "--config"]
    record(study_of(parse([*flags, "seed=5"])), has_succeeded=True)
    assert not unreached(recorded_studies())
    with pytest.raises(bindlib.BindlibError, match="sent with other weights of tiny"):
        study_of(parse([*flags, f"models={{tiny: {{source: {save_tiny_model(tmp_path / 'm')}}}}}"]))


def paused_after(folder, pattern, *arguments):
    """A build in a process group of its own, stopped once a file of this pattern is there."""
    program = [Path(sys.executable).with_name("bindlib"), "run", "effects_by_position", "--cores", "1", *arguments]
    heeding = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    build = subprocess.Popen(program, cwd=folder, process_group=0, preexec_fn=heeding, **pipes)
    while build.poll() is None and not any(folder.glob(pattern)):
        time.sleep(0.02)
    build.send_signal(signal.SIGSTOP)
    return build


def test_a_build_that_another_overtakes_succeeds_too(tmp_path):
    slow = paused_after(started(tmp_path), "results/logs/gate/*/*.log", "--config", "name=slow")
    try:
        command(tmp_path, "run", "effects_by_position", "--config", "name=fast")
    finally:
        slow.send_signal(signal.SIGCONT)
    printed = slow.communicate()[0]
    assert slow.returncode == 0, printed


def test_ctrl_c_is_named_as_the_cause(tmp_path):
    build = paused_after(started(tmp_path), "results/logs/fetch/*/*.log")
    os.killpg(build.pid, signal.SIGINT)
    build.send_signal(signal.SIGCONT)
    assert "Interrupted by Ctrl-C" in build.communicate()[0].splitlines()[-1] and build.returncode == 130


def flipped(name, content):
    return name, content[:100] + b"?" + content[101:] if name.endswith("0001.parquet") else content


def escaping(name, content):
    return ("runs/../../x.json" if name.startswith("datasets") else name), content


@pytest.mark.parametrize(("change", "cause"), [(flipped, "0001.parquet is not whole"), (escaping, "it holds")])
def test_a_bad_pack_is_refused_before_anything_is_written(sender, tmp_path, monkeypatch, change, cause):
    monkeypatch.chdir(tmp_path)
    with ZipFile(sender[0] / "b.zip") as good, ZipFile("bad.zip", "w") as bad:
        for name, content in dict(change(name, good.read(name)) for name in good.namelist()).items():
            bad.writestr(name, content)
    with pytest.raises(bindlib.BindlibError, match=cause):
        unpack(Path("bad.zip"), None)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.zip"]


def test_a_pack_is_not_merged_with_another_commit_or_over_another_study(sender, tmp_path, monkeypatch):
    shutil.copytree(sender[0] / "results", tmp_path / "results", symlinks=True)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bindlib.BindlibError, match="another study named 'wording-b'"):
        unpack(sender[0] / "b.zip", None)
    for pin in Path("results/models/tiny").glob("*.json"):
        pin.write_text(json.dumps(json.loads(pin.read_bytes()) | {"commit": "abc"}))
    with pytest.raises(bindlib.BindlibError, match="tiny is at commit abc here"):
        unpack(sender[0] / "b.zip", "theirs")


@pytest.mark.parametrize("target", ["efects_by_position", "results/figures/efects_by_position.svg"])
def test_a_mistyped_target_is_corrected(sender, target):
    assert "Did you mean 'effects_by_position'?" in command(sender[0], "run", target, succeeds=False)


def test_a_failed_job_shows_its_cause(tmp_path):
    layer = "--config", "models={tiny: {layer: 99}}"
    printed = command(started(tmp_path), "run", "effects_by_position", *layer, succeeds=False)
    assert "Error: layer is 99, but tiny has the layers 0 to 3" in printed and len(printed.splitlines()) < 15


def test_a_series_of_folders_is_drawn_in_its_order_and_what_was_dropped_is_said(tmp_path):
    for seed, step in enumerate(("step-20", "step-100")):
        save_tiny_model(tmp_path / step, seed)
    (tmp_path / "series.yaml").write_text(
        "models: {run: {folders: [step-20, step-100], prompt: completion, layer: 1}}\n"
        "study: {models: [run]}\ngate: {min_accuracy: 0.99}"
    )
    printed = command(started(tmp_path), "run", "training_curve", "--configfile", "series.yaml")
    assert printed.count("boxes, last target (t_entity 2), n = 4: dropped. Its clean accuracy is") == 2
    table = pl.read_csv(tmp_path / "results/figures/training_curve.csv").filter(quantity="accuracy")
    assert table.select("series", "step", "checkpoint").rows() == [
        ("run", step, step) for step in ("step-20", "step-100")
    ]
    assert table["commit"].n_unique() == 2
