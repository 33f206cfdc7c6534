"""A plugin's replicates are known by what its design draws."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bindlib
from bindlib.commands.pack import pack, unpack
from bindlib.designs.subject import Subject
from bindlib.rules.pages import results_for
from bindlib.rules.patch import patch
from bindlib.store.layout import replicate_file
from bindlib.store.parquet import header_of, open_table
from bindlib.study.failures import failure_among
from bindlib.study.overlays import merge_config
from bindlib.study.pending import Pending
from bindlib.study.progress import Progress
from bindlib.study.study import read_study
from tests.docs import examples
from tests.rules.built import build, study_of

SOURCE = """
from pathlib import Path
from bindlib.plugin import Experiment, Figure

def design(builder):
    context = builder.context(*builder.draw(builder.n)).followed_by(ENDING)
    return builder.patch([builder.ask(context, 0)], [builder.ask(context, 1)])

def texts(run):
    return {"texts": run.prompts.select("text")}

figures = [Figure("mine", "LABEL", "", print, [texts])]
EXPERIMENT = Experiment("mine", figures, {"word": " Yes.", "steps": 1}, design, lambda size: size.cost(2, 1))
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("beside", None)


def planned(ending='" Yes."', label="A title", name=None, imports="", **entry):
    sys.modules.pop("beside", None)  # as in a new process
    Path("mine.py").write_text(imports + SOURCE.replace("ENDING", ending).replace("LABEL", label))
    return study_of(plugins=["mine.py"], experiments={"mine": [entry]}, name=name)


def built(*given, **more):
    return build(planned(*given, **more), "mine")


def stored():
    return {path: path.stat().st_mtime_ns for path in Path("results/runs").glob("*/*/mine-*/*.parquet")}


def endings(**choice):
    return [text.split(".")[1] for text in bindlib.load_run("results", "mine", **choice).prompts["text"][::2]]


def is_current(study):
    return Progress(study, is_planning=True).is_whole(study.needs("mine")[0][1][0])


def test_an_edit_that_draws_the_same_computes_nothing():
    built()
    before = stored()
    built('" Ye" + "s."', label="Another title", steps=5)
    assert stored() == before and '"steps": 5' in bindlib.load_run("results", "mine").spec.design.settings


def test_a_file_that_the_design_reads_is_followed_there_and_back():
    for word in (" Yes", " No", " Yes"):
        Path("word.txt").write_text(word + ".")
        study = planned('next(Path().glob("*.txt")).read_text()')
        assert not is_current(study)
        assert is_current(build(study, "mine")) and endings() == [word] * 2
    assert len(stored()) == 4


def test_a_module_beside_it_can_be_imported_and_its_edits_are_followed():
    tables = set()
    for word in (" Yes", " No"):
        Path("beside.py").write_text(f"def word():\n    return '{word}.'")
        study = built("beside.word()", imports="import beside")
        tables.add(study.needs("mine")[0][1][0].manifest)
        assert endings() == [word] * 2
    assert len(tables) == 2


def test_an_edit_that_reaches_one_replicate_computes_that_one_and_leaves_another_study_its_own():
    built(name="before", replicates=3)
    before = stored()
    built('" No." if builder.replicate == 2 else " Yes."', name="after", replicates=4)
    assert before.items() < stored().items() and len(stored()) == 5
    assert (endings(study="before"), endings(study="after")) == ([" Yes"] * 3, [" Yes", " Yes", " No", " Yes"])


def test_a_setting_that_the_design_reads_makes_another_run():
    built('builder.settings["word"]', word=" No.")
    built('builder.settings["word"]')
    assert endings() == [" Yes"] * 2 and len(stored()) == 4


def test_a_design_that_draws_otherwise_each_time_is_refused_before_the_model_runs():
    with pytest.raises(bindlib.BindlibError, match="draws other prompts or rows each time"):
        built("f\" {__import__('uuid').uuid4().hex}.\"")
    assert not stored()


@pytest.mark.parametrize(("ending", "is_reused"), [('" Yes."', True), ('" No."', False)])
def test_replicates_that_were_stored_by_code_are_taken_up_if_they_hold_todays_draws(monkeypatch, ending, is_reused):
    spec_of = Subject.spec_of

    def by_code(subject, dataset):
        spec = spec_of(subject, dataset)
        return replace(spec, versions=(1, "of its code")) if dataset.kind.is_plugin else spec

    with monkeypatch.context() as release:  # 1.2 seeded with every setting, and named files by their numbers
        release.setattr(Subject, "spec_of", by_code)
        release.setattr("bindlib.study.designed.seeded", lambda dataset: dataset)
        for module in ("designs.subject", "running.runner"):
            release.setattr(f"bindlib.{module}.drawn_file", lambda folder, at, _: replicate_file(folder, at))
        release.setattr("bindlib.running.runner.__version__", "1.2.0")
        built(label="Earlier")
    before = stored()
    built(ending, replicates=3)
    assert before.items() < stored().items()
    headers = (header_of(open_table(path)) for path in bindlib.load_run("results", "mine").sources)
    assert [header["versions"]["bindlib"] for header in headers].count("1.2.0") == (len(before) if is_reused else 0)


def test_a_design_makes_any_edits_and_the_model_writes_under_those_that_are_stored():
    edits = """[
        Site("module:mlp", builder.layers[0], positions=[-2, -1]),
        Edit(Site("residual", 2, positions="last"), add=[1.0] * 32),
        Edit(Site("heads", 0, head=1), source="zero"),
    ]"""
    source = SOURCE.replace("builder.patch(", "builder.rows(").replace(", 1)])", f", 1)], edits={edits})")
    Path("mine.py").write_text(
        source.replace("ENDING", '""').replace("import Experiment", "import Edit, Site, Experiment")
    )
    assert is_current(build(study_of(plugins=["mine.py"]), "mine"))
    run, model = bindlib.load_run("results", "mine"), bindlib.load_model("random:tiny")
    original, counterfactual, *_ = run.prompts.to_dicts()
    answers = [f" {box}" for _, box in original["groups"]]
    pair = {"original": original["text"], "counterfactual": counterfactual["text"], "answers": answers}
    same = eval(edits.replace("builder.layers[0]", "1"), {"Site": bindlib.Site, "Edit": bindlib.Edit})
    done = bindlib.intervene(model, [pair], {"same": same})
    assert done.rows["logits"][0].to_list() == pytest.approx(run.patches["logits"][0].to_list(), abs=1e-4)
    stored, direct = (bindlib.generate(model, result, [0])["continuation"].item() for result in (run, done))
    assert stored == direct


def test_a_target_that_the_task_lacks_is_a_fault_of_that_plugin_alone():
    built()
    Path("mine.py").write_text(
        SOURCE.replace("*builder.draw(builder.n)", "builder.draw(4)[0], 'AB?D'").replace("ENDING", '""')
    )
    study = study_of(plugins=["mine.py"])
    assert not is_current(study)
    with pytest.raises(bindlib.BindlibError, match="makes '\\?' a target"):
        build(study, "mine")


def test_a_file_whose_path_is_spelled_in_pieces_is_in_the_tables_key():
    Path("data").mkdir()
    tables = set()
    for word in ("a", "b"):
        Path("data/labels.txt").write_text(word)
        tables.add(planned('(Path(__file__).parent / "data" / "labels.txt").name').needs("mine")[0][1][0].manifest)
    assert len(tables) == 2


def test_a_job_whose_draws_are_not_those_that_were_planned_stops_before_the_model_runs(monkeypatch):
    ending = '__import__("os").environ["WORD"]'
    monkeypatch.setenv("WORD", " Yes.")
    built(ending)
    study, before = planned(ending, replicates=3), stored()
    (batch,) = (one for one in Pending(Progress(study), ["mine"], False).batches.values() if one.rule == "patch")
    monkeypatch.setenv("WORD", " No.")
    with pytest.raises(bindlib.BindlibError, match="none of its work"):
        patch(study, batch)
    assert "Sort any set" in str(failure_among([batch.work[0].path])) and stored() == before


def test_an_unpacked_plugin_needs_no_file_of_the_senders_and_takes_none_of_the_receivers(tmp_path, monkeypatch):
    Path("word.txt").write_text(" Sent.")
    pack(built('Path("word.txt").read_text()', name="theirs"), tmp_path / "theirs.zip")
    (tmp_path / "receiver").mkdir()
    monkeypatch.chdir(tmp_path / "receiver")
    config = unpack(tmp_path / "theirs.zip", None).config
    assert is_current(read_study(merge_config([config]))) and endings() == [" Sent"] * 2
    Path("word.txt").write_text(" Mine.")
    with pytest.raises(bindlib.BindlibError, match="which is not the sender's"):
        read_study(merge_config([config]))


def test_two_analyses_of_one_module_have_a_record_each():
    one, other = (f"effects.{name}" for name in ("tabulate", "label"))
    Path("two.py").write_text(
        "from bindlib.analysis import effects" + SOURCE.replace("[texts]", f"[{one}, {other}, texts, lambda run: {{}}]")
    )
    ((_, tables),) = study_of(plugins=["two.py"]).needs("mine")
    assert len({table.manifest for table in tables}) == 4


def test_without_a_design_its_tables_read_its_settings_and_share_the_grids_run():
    source = """
import polars as pl
from bindlib.plugin import Experiment, Figure

def scaled(run):
    return {"scaled": pl.DataFrame({"rows": [run.settings["factor"] * len(run.patches)]})}

EXPERIMENT = Experiment("mine", [Figure("mine", "", "", print, [scaled])], {"factor": 1})
"""
    Path("mine.py").write_text(source)
    study = build(study_of(plugins=["mine.py"], experiments={"mine": [{}, {"factor": 3}]}), "mine")
    found = {result.settings["factor"]: result.tables["scaled"].item() for result in results_for(study, "mine")}
    assert found == {1: 2 * 4**3, 3: 3 * 2 * 4**3}
    assert {request.run for request in study.requests["mine"]} == {study.requests["grid"][0].run}


def documented(number, name, **entry):
    Path("mine.py").write_text(examples("plugins.md", "python")[number], encoding="utf-8")
    study = build(study_of(plugins=["mine.py"], experiments={name: [entry]}), name)
    return study.figures[name](results_for(study, name)).data


def test_the_docs_first_plugin_keeps_the_rows_that_its_setting_asks_for():
    every, run = documented(0, "clear", lead=0), bindlib.load_run("results")
    assert every.filter(effect="lexical")["value"].equals(run.effects().filter(effect="lexical")["value"])
    leads = np.diff(np.sort(run.patches["logits"].to_list())[:, -2:])
    assert 0 < documented(0, "clear", lead=float(np.median(leads)))["rows"].sum() < every["rows"].sum()


def test_the_docs_steering_changes_the_logits_unless_its_strength_is_zero():
    np.save("direction.npy", np.random.default_rng(0).normal(size=32))
    assert set(documented(1, "steered")["condition"]) == {"0.0", "4.0", "16.0"}
    run = bindlib.load_run("results", "steered")
    unsteered, steered = (run.patches.filter(condition=name)["logits"].to_list() for name in ("0.0", "4.0"))
    assert np.allclose(unsteered, run.prompts["clean_logits"].to_list(), atol=1e-5)
    assert not np.allclose(unsteered, steered, atol=1e-3)
