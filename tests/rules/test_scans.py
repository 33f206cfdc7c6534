"""A stored chunk is reused if it is of the model's commit and still right, and is never replaced."""

import json
import warnings
from pathlib import Path

import polars as pl
import pytest

import bindlib
from bindlib.designs.scan import early_fault
from bindlib.rules.fetch import fetch, open_runner
from bindlib.rules.scans import compute_chunk, is_missing, summarize, try_pairs
from bindlib.store.files import read_record, write_record
from bindlib.store.parquet import open_table, write_table
from bindlib.store.results import read_tables, write_tables
from bindlib.study.records import record
from bindlib.tasks.pairs import Pair
from bindlib.tasks.tokens import describe_tokenizer
from tests.api.test_scan_summaries import EARLY, LATE, pair, sentencepiece
from tests.conftest import save_tiny_model
from tests.engine.families import network
from tests.rules.built import study_of

SINGLE = pair("The {} is in Box", answers=[" A"])
LONG_SINGLE = pair("The {} is in Box", answers=[" A and B"])


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(pairs, site="residual"):
    Path("pairs.json").write_text(json.dumps(pairs))
    sites = {"site": site, "positions": [3, -1], "layers": [1]}
    study = study_of(scans={"mine": {"model": "tiny", "pairs": "pairs.json", **sites}})
    record(study)
    return study.scans["mine"]


def build(scan):
    if not scan.model.fetched.exists():
        fetch(scan.model)
    try_pairs(scan)
    runner = open_runner(scan.model)
    for chunk in scan.chunks:
        if is_missing(chunk, runner):
            compute_chunk(chunk, runner)
    summarize(scan)
    return scan


def move_to(scan, commit):
    write_record(scan.model.fetched, read_record(scan.model.fetched) | {"commit": commit})


def stored(scan):
    return {path: path.stat().st_mtime_ns for path in scan.folder.glob("*.parquet")}


def make_early(scan):
    """The files that a version without layouts left."""
    for chunk, path in scan.files(scan.chunks).items():
        write_table(chunk.path, open_table(path).read().drop_columns("mass"), about={"commit": None})
        path.unlink()
    tables, _ = read_tables(scan.manifest)
    tokens = tables.pop("layouts")["tokens"][0].to_list()
    write_tables(scan.manifest, {name: one.drop("layout", "mass", strict=False) for name, one in tables.items()}, None)
    write_record(scan.dataset, {"about": {"model": "tiny", "site": "residual"}, "tokens": tokens})


def test_each_commit_has_its_own_rows_and_a_summary_of_another_is_not_current():
    scan = build(planned(EARLY))
    first = stored(scan)
    move_to(scan, "later")
    assert scan.missing == scan.chunks and not scan.is_summarized
    assert build(scan).is_summarized and first.items() < stored(scan).items()
    move_to(scan, None)
    assert not scan.missing and not scan.is_summarized


def test_early_chunks_are_reused_only_where_they_are_right_and_of_this_commit():
    pairs = [*EARLY * 8, *[LONG_SINGLE] * 16, *LATE, SINGLE]
    make_early(build(planned(pairs)))
    scan = planned(pairs)
    before = stored(scan)
    assert scan.missing == scan.chunks[2:]
    assert before.items() < stored(build(scan)).items() and len(stored(scan)) == 4
    assert bindlib.load_run("results", "mine").pairs["mass"].null_count() == 32
    move_to(scan, "later")
    assert scan.missing == scan.chunks


@pytest.mark.parametrize(("family", "is_reused"), [("llama", True), ("bloom", False)])
def test_early_rows_of_a_submodule_are_reused_unless_it_adds_the_residual_stream(monkeypatch, family, is_reused):
    monkeypatch.setattr("bindlib.running.models.random_network", lambda *_: network(family, vocab_size=4096).cpu())
    make_early(build(planned(EARLY, "module:mlp")))
    build(planned(EARLY, "module:mlp"))
    assert bindlib.load_run("results", "mine").pairs["mass"].is_null().all() == is_reused


def test_an_early_answer_that_gained_a_space_is_wrong():
    tokenization = describe_tokenizer(sentencepiece("first"), None)
    assert "space" in early_fault(Pair("The cup (", "The key (", ("A", "B")), tokenization)
    assert early_fault(Pair("The cup", "The key", (" A", " B")), tokenization) is None


@pytest.mark.parametrize(
    ("pairs", "fault"), [(EARLY, None), ([LONG_SINGLE], None), ([SINGLE], "by its logit"), (EARLY + LATE, "layouts")]
)
def test_an_early_scan_opens_whole_and_names_its_faults(pairs, fault):
    scan = build(planned(pairs))
    current = bindlib.load_run("results", "mine")
    make_early(scan)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        early = bindlib.load_run("results", "mine")
    assert [fault in str(one.message) for one in said] == ([True] if fault else [])
    assert early.rows.equals(current.rows) and early.summary().equals(current.summary()) and early.plot().data


def test_an_early_scan_opens_without_its_model_and_says_that_it_is_unchecked():
    make_early(scan := build(planned(EARLY)))
    scan.model.fetched.unlink()
    with pytest.warns(UserWarning, match="no longer on record"):
        assert bindlib.load_run("results", "mine").plot().data


def test_the_model_that_made_a_stored_scan_writes_under_its_patches_and_another_is_refused(tmp_path):
    build(planned(EARLY))
    model, stored = bindlib.load_model("random:tiny"), bindlib.load_run("results", "mine")
    direct = bindlib.scan(model, EARLY, positions=[3, -1], layers=[1])
    assert bindlib.generate(model, stored, [0, 3]).equals(bindlib.generate(model, direct, [0, 3]))
    with pytest.raises(bindlib.BindlibError, match="Give the model and dtype that made it"):
        bindlib.generate(bindlib.load_model(save_tiny_model(tmp_path / "other", seed=1)), stored, [0])


def test_a_build_warns_once_of_all_its_chunks(capsys):
    scan = build(planned([*EARLY * 8, *LATE * 6]))
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "candidates hold only" in line)
    faint = read_tables(scan.manifest)[0]["pairs"].filter(pl.col("mass") < 0.01)
    assert line.startswith("Warning: ") and f"in {len(faint)} of the 34 pairs" in line and len(faint) > 16
