"""A user's own experiment and prompt pairs as targets."""

import json
import re
import shutil

import numpy as np
import pytest

import bindlib
from tests.report.browser import check_report
from tests.studies import ROOT
from tests.workflow.project import SMALL, Project

pytestmark = pytest.mark.xdist_group("plugins")

WORDS = ["cup", "key", "pen", "map", "hat"]
PAIRS = [
    {"original": f"The {a} is <b>{b} in", "counterfactual": f"The {b} is <b>{a} in", "answers": [" A", " B"]}
    for a in WORDS
    for b in WORDS
    if a != b
]
SETTINGS = SMALL | {
    "plugins": ["moved.py"],
    "experiments": {"moved": [{"contexts": 1, "n_groups": 4}]},
    "scans": {"mine": {"model": "tiny", "pairs": "pairs.jsonl", "site": "heads", "positions": "last"}},
}


def write_pairs(folder, pairs):
    (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    shutil.copy(ROOT / "docs/moved.py", folder)
    write_pairs(folder, PAIRS)
    assert Project(folder, SETTINGS).build("moved", "mine")["patch"] == 1
    return folder


@pytest.fixture
def project(built, tmp_path):
    return Project(shutil.copytree(built, tmp_path / "study"), SETTINGS)


def edit(project, old, new):
    path = project.folder / "moved.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_both_have_pages_with_intervals_that_work_in_a_browser(project):
    assert project.numbers("moved")["low"].is_not_null().all() and len(project.numbers("mine")) == 16
    assert sorted(check_report(project.results / "figures")) == ["mine", "moved"]
    assert {"mine", "moved"} <= set(re.findall(r"stamps/(\w+)-", project.run("-n")))  # the report takes them in


def test_a_stored_scan_equals_the_python_call_and_further_pairs_compute_only_their_chunks(project):
    before = project.replicates("*/scans/*")
    write_pairs(project.folder, PAIRS * 2)
    assert project.build("mine") == {"dataset": 1, "patch": 1, "tabulate": 1, "mine": 1}
    assert before.items() < project.replicates("*/scans/*").items() and len(project.replicates("*/scans/*")) == 4
    stored = bindlib.load_run(project.results, "mine")
    direct = bindlib.scan(bindlib.load_model("random:tiny"), PAIRS * 2, "heads", "last")
    assert stored.rows.drop("logits").equals(direct.rows.drop("logits"))
    np.testing.assert_allclose(stored.rows["logits"].to_list(), direct.rows["logits"].to_list(), atol=1e-4)


def test_pairs_that_cannot_be_aligned_stop_before_the_model_is_loaded(project):
    before = project.replicates("*/scans/*")
    even = PAIRS[0] | {"counterfactual": PAIRS[0]["original"]}
    write_pairs(project.folder, [*[even] * 20, even | {"original": "The cup"}])
    output = project.run("mine", succeeds=False, scans={"mine": {"positions": "each"}})
    assert "Pair 20 (counted from 0): its original has 4 tokens" in output and project.replicates("*/scans/*") == before


def test_an_edit_reruns_just_what_it_reaches(project):
    edit(project, "# unpatched", "# as it is")
    assert not project.build("moved", "-n")
    edit(project, "what the counterfactual answers", "its own answer")
    assert project.build("moved") == {"dataset": 1, "tabulate": 1, "moved": 1}
    assert "its own answer" in (project.results / "figures/moved.json").read_text() and not project.build("moved", "-n")
    edit(project, "permutation(n)", "permutation(n)[::-1]")
    assert project.build("moved", "-n") == {"dataset": 1, "patch": 1, "tabulate": 1, "moved": 1}


def test_a_report_shows_a_scan_that_the_same_build_makes(project):
    write_pairs(project.folder, PAIRS[:3])
    asked = project.run("mine", "all", "-n")
    assert "stamps/mine-" in asked[asked.index("rule all:") :]


@pytest.mark.parametrize(
    ("old", "new"),
    [("OUTCOMES = [", "OUTCOMES = 1 / 0 or ["), ("label(run.patches)", "1 / 0")],
    ids=["import", "table"],
)
def test_a_failing_plugin_does_not_stop_the_other_targets_of_its_build(project, old, new):
    edit(project, old, new)
    write_pairs(project.folder, PAIRS[:3])
    assert "ZeroDivisionError" in project.run("moved", "mine", "--cores", "1", succeeds=False)
    assert project.numbers("mine")["pairs"].max() == 3


def test_its_design_gets_its_settings_and_the_models_offsets(project):
    own = {"moved": [{"contexts": 1, "n_groups": 4, "sentence": "Now the {} is in Box {}."}]}
    project.build("moved", experiments=own, models={"tiny": {"offsets": [-1, -2]}})
    run = bindlib.load_run(project.results, "moved")
    assert run.prompts["text"].str.contains(". Now the ").all()
    assert run.patches["positions"].drop_nulls().unique().to_list() == [[-1, -2]]


@pytest.mark.parametrize(
    ("old", "new"),
    [("OUTCOMES = [", "OUTCOMES = 1 / 0 or ["), ("n, rows = builder.n, []", "n, rows = 1 / 0, []")],
    ids=["on import", "in its design"],
)
def test_a_plugin_that_fails_names_its_line_and_stops_only_its_own_target(project, old, new):
    edit(project, old, new)
    line = next(at for at, text in enumerate((project.folder / "moved.py").read_text().splitlines(), 1) if new in text)
    output = project.run("moved", succeeds=False)
    assert f"moved.py, line {line}: ZeroDivisionError" in output and "Traceback" not in output
    assert project.build("effects_by_position")["effects_by_position"] == 1
