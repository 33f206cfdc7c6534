"""A stored chunk is reused if it is of the model's commit and still right, and is never replaced."""

import json
import math
import warnings
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bindlib
from bindlib.commands.pack import pack
from bindlib.store.files import read_record, write_record
from bindlib.store.parquet import open_table, write_table
from bindlib.store.results import read_tables, write_tables
from bindlib.study.progress import Progress
from bindlib.tasks.pairs import Pair
from bindlib.tasks.tokens import describe_tokenizer
from bindlib.upgrade.scans import fault_of
from tests.api.pairs import MANY, SHORT
from tests.api.test_scan_summaries import EARLY, LATE, pair, sentencepiece
from tests.conftest import save_tiny_model
from tests.engine.families import network
from tests.rules import built
from tests.rules.built import study_of

SINGLE = pair("The {} is in Box", answers=[" A"])
LONG_SINGLE = pair("The {} is in Box", answers=[" A and B"])


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(pairs, site="residual"):
    Path("pairs.json").write_text(json.dumps(pairs))
    sites = {"site": site, "positions": [3, -1], "layers": [1]}
    return study_of(scans={"mine": {"model": "tiny", "pairs": "pairs.json", **sites}})


def build(study):
    return built.build(study, "mine")


def table_of(study):
    ((_, (table,)),) = study.needs("mine")
    return table


def missing(study):
    return sorted(Progress(study, is_planning=True).missing(table_of(study).run))


def is_summarized(study):
    return Progress(study, is_planning=True).is_whole(table_of(study))


def move_to(study, commit):
    fetched = study.models["tiny"].fetched
    write_record(fetched, read_record(fetched) | {"commit": commit})


def stored():
    return {path: path.stat().st_mtime_ns for path in Path("results/runs/tiny/scans").glob("*/*.parquet")}


def make_early(study):
    """The files that a version without layouts left."""
    table = table_of(study)
    for path in stored():
        early = path.with_stem(path.stem.partition("-")[0])
        write_table(early, open_table(path).read().drop_columns("mass"), about={"commit": None})
        path.unlink()
    tables, _ = read_tables(table.manifest)
    tokens = tables.pop("layouts")["tokens"][0].to_list()
    kept = {name: tables[name].drop("layout", "mass", strict=False) for name in ("rows", "pairs", "summary")}
    write_tables(table.manifest, kept, None)
    write_record(table.run.dataset, {"about": {"model": "tiny", "site": "residual"}, "tokens": tokens})
    table.run.link.unlink()


def test_each_commit_has_its_own_rows_and_a_summary_of_another_is_not_current():
    study = build(planned(EARLY))
    first = stored()
    move_to(study, "later")
    assert missing(study) == [0] and not is_summarized(study)
    assert is_summarized(build(study)) and first.items() < stored().items()
    move_to(study, None)
    assert not missing(study) and not is_summarized(study)


def test_early_chunks_are_reused_only_where_they_are_right_and_of_this_commit():
    pairs = [*EARLY * 8, *[LONG_SINGLE] * 16, *LATE, SINGLE]
    make_early(build(planned(pairs)))
    before, study = stored(), build(planned(pairs))
    assert before.items() < stored().items() and len(stored()) == 6
    assert bindlib.load_run("results", "mine").pairs["mass"].is_null().to_list() == [True] * 32 + [False] * (
        len(pairs) - 32
    )
    move_to(study, "later")
    assert missing(study) == [0, 1, 2]
    build(study)
    assert not bindlib.load_run("results", "mine").pairs["mass"].null_count()


def test_a_scan_under_another_name_or_with_more_pairs_computes_only_what_is_new():
    build(planned(EARLY * 8))
    assert missing(planned([*EARLY * 8, *LATE])) == [1]
    renamed = study_of(scans={"other": planned(EARLY * 8).config.scans["mine"].model_dump()})
    assert not Progress(renamed, is_planning=True).missing(renamed.requests["other"][0].run)


@pytest.mark.parametrize(("family", "is_reused"), [("llama", True), ("bloom", False)])
def test_early_rows_of_a_submodule_are_reused_unless_it_adds_the_residual_stream(monkeypatch, family, is_reused):
    monkeypatch.setattr("bindlib.running.models.random_network", lambda *_: network(family, vocab_size=4096).cpu())
    make_early(build(planned(EARLY, "module:mlp")))
    build(planned(EARLY, "module:mlp"))
    assert bindlib.load_run("results", "mine").pairs["mass"].is_null().all() == is_reused


def test_an_early_answer_that_gained_a_space_is_wrong():
    tokenization = describe_tokenizer(sentencepiece("first"), None)
    assert "space" in fault_of(Pair("The cup (", "The key (", ("A", "B")), tokenization)
    assert fault_of(Pair("The cup", "The key", (" A", " B")), tokenization) is None


@pytest.mark.parametrize(
    ("pairs", "fault"), [(EARLY, None), ([LONG_SINGLE], None), ([SINGLE], "by its logit"), (EARLY + LATE, "layouts")]
)
def test_an_early_scan_opens_whole_and_names_its_faults(pairs, fault):
    study = build(planned(pairs))
    current = bindlib.load_run("results", "mine")
    make_early(study)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        early = bindlib.load_run("results", "mine")
    assert [fault in str(one.message) for one in said] == ([True] if fault else [])
    assert early.rows.equals(current.rows) and early.summary().equals(current.summary()) and early.plot().data


def test_an_early_scan_opens_without_its_model_and_says_that_it_is_unchecked():
    make_early(study := build(planned(EARLY)))
    study.models["tiny"].fetched.unlink()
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
    study = build(planned([*EARLY * 8, *LATE * 6]))
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "candidates hold only" in line)
    faint = read_tables(table_of(study).manifest)[0]["pairs"].filter(pl.col("mass") < 0.01)
    assert line.startswith("Warning: ") and f"in {len(faint)} of the 34 pairs" in line and len(faint) > 16


HEAD = {"kind": "heads", "layer": 1, "head": 2, "positions": "last"}
SITE = bindlib.Site("heads", 1, 2, "last")
ENTRIES = {
    "paths": (
        {"site": "heads", "positions": "verb", "source": "mean", "to": {"kind": "value", "layer": 2}},
        lambda *given: bindlib.scan(*given, "heads", "verb", source="mean", to=bindlib.Site("value", 2)),
    ),
    "attribution": (
        {"site": "key", "method": "attribution", "metric": "kl", "layers": 1},
        lambda *given: bindlib.scan(*given, "key", layers=1, method="attribution", metric="kl"),
    ),
    "intervene": (
        {"kind": "intervene", "interventions": {"x": HEAD | {"add": [1.0] * 8}}},
        lambda *given: bindlib.intervene(*given, {"x": bindlib.Edit(SITE, add=[1.0] * 8)}),
    ),
    "keep_only": ({"kind": "keep_only", "sites": [HEAD]}, lambda *given: bindlib.keep_only(*given, [SITE])),
    "find_circuit": (
        {"kind": "find_circuit", "size": 4, "controls": 1},
        lambda *given: bindlib.find_circuit(*given, size=4, controls=1),
    ),
    "record": ({"kind": "record", "sites": HEAD}, lambda *given: bindlib.record(*given, SITE)),
    "lens": ({"kind": "lens", "edits": HEAD}, lambda *given: bindlib.lens(*given, edits=SITE)),
}


def asked(pairs, entry):
    Path("pairs.json").write_text(json.dumps(pairs))
    return study_of(scans={"mine": {"model": "tiny", "pairs": "pairs.json", **entry}})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_of_any_kind_is_built_and_drawn_and_gives_what_its_call_gives(name):
    (entry, call), pairs = ENTRIES[name], MANY + MANY[:3]
    study = build(asked(pairs, entry))
    stored, direct = bindlib.load_run("results", "mine"), call(bindlib.load_model("random:tiny"), pairs)
    assert (
        repr(stored) == repr(direct).replace("random:tiny", "tiny") and stored._tables.keys() == direct._tables.keys()
    )
    for table in stored._tables.keys() - {"about"}:
        assert_frame_equal(stored._tables[table], direct._tables[table], abs_tol=1e-4)
    chart = study.scans["mine"].question.chart(stored._tables)
    assert chart.views[0].plot.data and len(chart.data) and study.figures["mine"].caption


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stage_is_chosen_anew_when_the_rows_before_it_come_out_otherwise():
    entry = {"site": "heads", "positions": "last", "method": "attribution", "checks": 3}
    (_, path) = build(asked(SHORT, entry)).scans["mine"].stages[0].files()
    rows = pl.DataFrame(open_table(path).read())
    write_table(path, rows.with_columns(pl.col("estimate").reverse()).to_arrow())
    build(asked(SHORT, entry))
    checked = bindlib.load_run("results", "mine").summary()
    largest = checked["value"].abs().arg_sort(descending=True)[:3]
    exact = bindlib.scan(bindlib.load_model("random:tiny"), SHORT, "heads", "last").summary()["value"]
    assert checked["change"][0] == pytest.approx(rows["estimate"].reverse().gather_every(len(checked)).mean())
    assert checked["exact"][largest].to_list() == pytest.approx(exact[largest].to_list(), abs=1e-4)


EDITS = {
    "all": [HEAD, HEAD | {"layer": 0, "source": "mean"}, HEAD | {"head": [0, 1], "source": [2.0] * 16}],
    "others": [HEAD | {"add": [3.0] * 8}, {"kind": "attention", "layer": 1, "positions": "last", "cut": "thing"}],
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "entry",
    [
        {"kind": "intervene", "interventions": EDITS},
        {"kind": "keep_only", "sites": [HEAD], "layers": [1], "source": "zero"},
    ],
)
def test_a_model_writes_under_stored_interventions(entry):
    build(asked(SHORT, entry))
    stored = bindlib.load_run("results", "mine")
    model, rows = bindlib.load_model("random:tiny"), stored.rows.filter(pair=1)
    for row in rows.iter_slices(1):
        (written,) = bindlib.generate(model, stored, row, tokens=2, top=10**6).to_dicts()
        shares = dict(zip(written["top_tokens"], written["top_probabilities"], strict=True))
        first, second = row["logits"][0]
        assert math.log(shares[" A"] / shares[" B"]) == pytest.approx(first - second, abs=1e-4)


@pytest.mark.parametrize(
    ("entry", "change", "again"),
    [
        ({"positions": "verb"}, {"marks": {"verb": "in"}}, [1]),
        ({"positions": "last"}, {"marks": {"verb": "in"}}, []),
        ({"positions": "last"}, {"wrong_answers": [" C"]}, [1]),
        ({"positions": "last"}, {"counterfactual": "The hat is in Box", "marks": {"verb": "is"}}, [1]),
        ({"positions": "last", "source": "mean"}, {"counterfactual": "The hat is in Box"}, [0, 1]),
    ],
)
def test_a_changed_pair_makes_just_those_chunks_missing_that_depend_on_it(entry, change, again):
    pairs, entry = [SHORT[0] | {"marks": {"verb": "is"}}] * 17, entry | {"layers": 1}
    build(asked(pairs, entry))
    assert missing(asked([*pairs[:16], pairs[16] | change], entry)) == again


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kind": "lens", "site": "heads"}, r"In `scans.mine`: `site` is no setting of the kind lens"),
        ({"kind": "record"}, "needs `sites`"),
        ({"to": [HEAD | {"haed": 1}]}, r"no setting `scans.mine.to.0.haed`. Did you mean 'head'"),
        ({"kind": "keep_only", "sites": [{"kind": "heads"}]}, r"`scans.mine.sites.0.layer` is missing"),
    ],
)
def test_an_entry_is_refused_for_a_setting_that_its_kind_lacks_or_needs(entry, message):
    with pytest.raises(bindlib.BindlibError, match=message):
        asked(SHORT, entry)


def test_a_pack_holds_no_rows_of_other_pairs_in_the_same_folder():
    build(planned(LATE))
    others = set(stored())
    pack(build(planned(EARLY)), Path("mine.zip"))
    packed = {Path("results", name) for name in ZipFile("mine.zip").namelist()}
    assert packed & set(stored()) == set(stored()) - others != set()
