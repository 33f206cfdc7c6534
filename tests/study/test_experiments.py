"""What follows when a built-in experiment's code is deleted, broken or edited, on a copy of the package."""

import json
import shutil
import subprocess
import sys

import pytest

from bindlib.store.specs import Design, canonical, digest, parse_design
from tests.studies import BUILT_IN, PRESETS, ROOT

# `look` plans the study as a new process would, but for the time that it takes to import the libraries.
PRELUDE = f"""
import json, sys
from pathlib import Path

def forget():
    for name in [name for name in sys.modules if name.startswith("bindlib")]:
        del sys.modules[name]

def look():
    forget()
    from bindlib.study.overlays import merge_config
    from bindlib.study.study import read_study
    return read_study(merge_config([Path({str(PRESETS / "test.yaml")!r})]))

def paths(study):
    from bindlib.study.progress import Progress
    pages = {{name: stamp.name for name, stamp in Progress(study).stamps.items()}}
    return pages | {{str(path): "" for path in study.jobs}}

def edit(file, old, new):
    path = Path("bindlib", file)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
"""


@pytest.fixture
def in_a_copy(tmp_path):
    shutil.copytree(ROOT / "bindlib", tmp_path / "bindlib", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "workflow", tmp_path / "workflow")
    shutil.copy(ROOT / "config.yaml", tmp_path)

    def run(program):
        command = [sys.executable, "-c", f"{PRELUDE}\n{program}\nprint(json.dumps(found))"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return json.loads(done.stdout)

    return run


def test_deleting_any_experiment_removes_its_targets_and_leaves_the_others_runnable(in_a_copy):
    found = in_a_copy("""
found = {}
for path in sorted(Path("bindlib/experiments").glob("[a-z]*")):
    path.rename("away")
    study = look()
    assert study.jobs and not study.faults and not study.catalogue.unimportable
    for figure in study.figures:
        study.require_runnable(figure), study.beside(figure)
    import bindlib.commands.outcome, bindlib.plugin, bindlib.report.site
    found[path.stem] = list(study.figures)
    Path("away").rename(path)
""")
    assert found.keys() == BUILT_IN.experiments.keys()
    for name, experiment in BUILT_IN.experiments.items():
        assert set(found[name]) == BUILT_IN.figures.keys() - {figure.name for figure in experiment.figures}


def test_an_edit_remakes_only_what_uses_the_edited_code_and_no_run(in_a_copy):
    found = in_a_copy("""
found, before = [], paths(look())
for change in [("height=300", "height=310"), ("_POINTS = 6", "_POINTS = 7"), ("so it is noisy", "and noisy")]:
    edit("experiments/grid/noise_ceiling.py", *change)
    after = paths(look())
    remade = [Path(name) for name, _ in after.items() - before.items()]
    found.append(sorted({path.name.split("-")[0] + path.suffix for path in remade}))
    before = after
""")
    assert found == [["noise_ceiling"], ["noise_ceiling", "noise_ceiling.json"], ["noise_ceiling"]]


def test_a_broken_experiment_names_its_line_and_stops_only_its_own_targets(in_a_copy):
    failed, others = in_a_copy("""
edit("experiments/absent_entities.py", "import polars as pl", "import polars as")
study = look()
found = study.failed_plugins, list(study.figures)
""")
    assert failed.keys() == {"absent_entities", "reflexive_pointer"} == BUILT_IN.figures.keys() - set(others)
    source = (ROOT / "bindlib/experiments/absent_entities.py").read_text().splitlines()
    assert (
        f"absent_entities.py, line {source.index('import polars as pl') + 1}: SyntaxError"
        in failed["reflexive_pointer"]
    )


def test_a_queued_model_job_finds_its_work_after_an_edit_that_breaks_the_figures(in_a_copy):
    before, after, figures = in_a_copy("""
def shards(study):
    return sorted([str(shard.path), run.tokens] for run, some in study.shards.items() for shard in some)

study = look()
from bindlib.study.records import frozen_path, record
record(study)
frozen = frozen_path(study)
edit("figures/theme.py", "import polars as pl", "import polars as")
forget()
from bindlib.study.records import thaw
import bindlib.rules.gate, bindlib.rules.patch
found = shards(study), shards(thaw(frozen)), list(thaw(frozen).figures)
""")
    assert before and after == before and not {"effects_by_position", "target_knockout"} & set(figures)


def test_planning_imports_no_slow_library(in_a_copy):
    found = in_a_copy("paths(look()); found = list(sys.modules)")
    assert "polars" in found and not {"torch", "transformers", "sklearn", "scipy"} & set(found)


def test_an_experiments_own_setting_is_stored_like_a_field_and_opens_without_the_experiment():
    stored = {"kind": "crossed", "n_groups": 4, "t_entity": 1, "shifts": [0, 1], "sizes": [2, 3], "cut_target": True}
    design = Design("crossed", 4, 1, shifts=(0, 1)).changed(cut_target=True, sizes=(2, 3))
    assert canonical(design) == stored and digest(design) == digest(stored)
    assert {parse_design(stored)} == {design}
