import os
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bindlib.cli import app
from bindlib.commands.prune import recorded_studies
from bindlib.store.files import read_record
from bindlib.study.jobs import RESULTS
from bindlib.study.progress import Progress
from bindlib.study.records import record
from tests.rules.built import GATE, build, study_of

PAPER = ("--configfile", "paper.yaml")


@pytest.fixture(scope="module")
def two_studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        build(study_of(PAPER, seed=1))
        build(study_of())
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(two_studies, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(two_studies, tmp_path / "study"))


def prune(*arguments):
    return CliRunner().invoke(app, ["prune", *arguments], catch_exceptions=False)


def files(pattern="*"):
    return {path for path in Path().rglob(pattern) if path.is_file()}


def grid_folder(study):
    return RESULTS / read_record(study.requests["grid"][0].run.link)["folder"]


def is_whole(study):
    return all(Progress(study).is_whole(tables[0]) for _, tables in study.needs("effects_by_position"))


def test_a_forgotten_configfile_costs_nothing():
    before = files()
    assert "paper.yaml" in prune("--delete").output
    assert files() == before


def test_an_earlier_config_is_listed_and_deleted_only_on_request():
    old, new = grid_folder(study_of()), build(study_of(seed=2))
    before = files()
    assert f"kB  {old}\n" in prune().output and files() == before
    prune("--delete")
    assert not old.exists() and len(files("*.parquet")) < len([path for path in before if path.suffix == ".parquet"])
    assert is_whole(new) and is_whole(study_of(PAPER, seed=1))
    verdict = read_record(new.requests["grid"][0].run.condition.verdict)
    assert all((RESULTS / folder).is_dir() for folder in verdict["runs"] + verdict["localized"]["runs"])
    assert "0 unreached" in prune().output


def test_replicates_that_an_unfinished_study_will_take_up_are_kept():
    before = files("0*.parquet")
    record(study_of(PAPER, seed=1, gate=GATE | {"min_accuracy": 0.001}), True)  # new verdicts and links, none made yet
    assert "gate-t2" in prune("--delete").output
    assert files("0*.parquet") == before


def test_builds_that_fail_release_nothing_until_one_succeeds():
    before = files("0*.parquet")
    for seed in (11, 111):
        record(study_of(seed=seed))
    prune("--delete")
    assert files("0*.parquet") == before and is_whole(study_of())
    old = grid_folder(study_of())
    build(study_of(seed=111))
    assert f"{old}\n" in prune().output


def test_a_study_is_forgotten_only_with_delete():
    folder = grid_folder(study_of(PAPER, seed=1))
    (name,) = (study.name for study in recorded_studies() if study.flags)
    assert str(folder) in prune("--forget", name).output
    assert folder.exists() and len(recorded_studies()) == 2
    assert prune("--forget", "../index", "--delete").exit_code == 1
    prune("--forget", name, "--delete")
    assert not folder.exists() and len(recorded_studies()) == 1 and is_whole(study_of())


def test_leftovers_go_but_not_a_file_that_is_being_written():
    folder = grid_folder(study_of())
    damaged, old, young = (folder / name for name in ("0007.damaged", ".0.a.partial", ".0.b.partial"))
    for path in (damaged, old, young):
        path.touch()
    os.utime(old, (0, 0))
    prune("--delete")
    assert [path.exists() for path in (damaged, old, young)] == [False, False, True]


def test_nothing_but_the_workflows_own_results_is_touched():
    hashed = "boxes/crossed-t2-n4-0123456789ab/0.damaged"
    names = ["results/README.md", f"results/published/{hashed}", "results/runs/tiny/boxes/notes.json", f"mine/{hashed}"]
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (RESULTS / "runs" / "linked").symlink_to(Path("mine").absolute())
    prune("--delete", *(word for study in recorded_studies() for word in ("--forget", study.name)))
    assert not files("*.parquet") and all(Path(name).exists() for name in names)


@pytest.mark.parametrize("loss", [Path.unlink, lambda path: path.write_text("{")])
def test_without_sound_records_nothing_is_deleted(loss):
    for path in (RESULTS / "studies").iterdir():
        loss(path)
    before = files()
    assert prune("--delete").exit_code == 1 and files() == before
