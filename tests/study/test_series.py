import pytest

from bindlib.errors import BindlibError
from bindlib.study.catalogue import Catalogue
from bindlib.study.folders import Folders
from bindlib.study.overlays import merge_config
from bindlib.study.restoring import write_config
from bindlib.study.study import read_study
from tests.docs import examples
from tests.studies import ROOT, study


def of(**model):
    return study({"models": {"run": model}, "study": {"models": ["run"]}})


def test_a_model_with_revisions_stands_for_each_of_them_in_order():
    models = of(source="lab/model", revisions=["step10", "refs/pr/2", "step9"]).models
    assert {name: model.spec.revision for name, model in models.items()} == {
        "run+step10": "step10",
        "run+refs-pr-2": "refs/pr/2",
        "run+step9": "step9",
    }


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({}, "`models.run.source` is missing"),
        ({"source": "lab/model", "revision": "a", "revisions": ["b"]}, "at most one"),
        ({"source": "lab/model", "folders": ["b"]}, "`folders` alone"),
        ({"folders": ["a/final", "b/final"]}, "two checkpoints named 'final'"),
        ({"folders": ["./nowhere"]}, "does not exist"),
        ({"source": "lab/model", "revisions": list(map(str, range(201)))}, "at most 200"),
    ],
)
def test_a_series_that_cannot_be_run_is_refused_with_its_cause(model, cause):
    with pytest.raises(BindlibError, match=cause):
        of(dtype="float32", **model)


@pytest.mark.parametrize("name", ["../up", "a b", "", "x.json"])
def test_a_studys_name_must_be_a_folders(name):
    with pytest.raises(BindlibError, match="The setting `name`"):
        study({"name": name})


def test_a_plugin_cannot_take_the_name_of_a_built_in_experiment():
    source = (ROOT / "docs/moved.py").read_text(encoding="utf-8").replace('"moved",\n', '"compare",\n')
    catalogue = Catalogue({"mine.py": source})
    assert "which is taken" in catalogue.broken["mine"] and catalogue.figures["compare"].title == "Comparison"


def test_a_study_written_back_as_files_has_the_same_jobs_over_another_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pets.yaml").write_text(examples("tasks.md", "yaml")[0])
    (tmp_path / "rooms.txt").write_text(examples("tasks.md", "text")[0])
    (tmp_path / "pairs.csv").write_text('original,counterfactual,answers\na b,a c,"["" x"", "" y""]"\n')
    sent = study(
        {
            "models": {"run": {"source": "lab/model", "revisions": ["1.10", "main"], "system": "no: 1"}},
            "study": {"models": ["run"], "tasks": ["pets.yaml", "boxes"], "n_groups": 4},
            "plugins": [str(ROOT / "docs/moved.py")],
            "scans": {"mine": {"model": "lab/other", "pairs": "pairs.csv"}},
        }
    )
    config = write_config(sent.inputs, "theirs", Folders("theirs").home)
    (own := tmp_path / "config.yaml").write_text("{seed: 4, experiments: {grid: [{replicates: 2}]}}")
    received = read_study(merge_config([own, config]))
    assert received.jobs.keys() == sent.jobs.keys() and received.config.name == "theirs"
    assert sent.tasks["pets.yaml"] in received.tasks.values()
