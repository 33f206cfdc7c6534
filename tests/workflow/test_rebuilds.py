"""What reruns after which change. Each test starts from a copy of one built study."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

import bindlib
from bindlib.store.files import read_record, write_record
from bindlib.store.parquet import header_of, open_table
from bindlib.tasks.files import BUILTIN
from tests.conftest import save_tiny_model
from tests.needs import require
from tests.studies import PRESETS, ROOT
from tests.workflow.project import SMALL, Project

pytestmark = pytest.mark.xdist_group("rebuilds")

EFFECTS, MIXTURE = "effects_by_position", "mixture_weights"
SETTINGS = SMALL | {"models": {"tiny": {"source": "weights"}}, "fit": {"max_epochs": 5, "learning_rate": 0.001}}
ALL_MODEL_JOBS = {"gate", "patch"}  # the style and the layer are given, so nothing is localized


@pytest.fixture(scope="module")
def built(tmp_path_factory, tiny_folder):
    folder = tmp_path_factory.mktemp("built")
    shutil.copytree(tiny_folder, folder / "weights")
    Project(folder, SETTINGS).build(EFFECTS, MIXTURE)
    return folder


@pytest.fixture
def project(built, tmp_path):
    return Project(shutil.copytree(built, tmp_path / "my $(study)"), SETTINGS)


def patches(project):
    return bindlib.load_run(project.results, "grid").patches


def test_a_target_builds_only_what_it_needs(project):
    assert {path.stem for path in project.results.glob("figures/*.html")} == {EFFECTS, MIXTURE}
    assert len(project.replicates()) == 3
    assert project.build("positional_confusion", "-n") == {"positional_confusion": 1}


def test_a_replicate_records_its_provenance(project):
    header = header_of(open_table(next(iter(project.replicates()))))
    assert header["spec"]["layer"] == 1 and header["device"] == "cpu" and header["format_version"] == 3
    assert {"bindlib", "torch", "transformers"} <= header["versions"].keys() and "commit" in header


def test_comments_key_order_touches_notation_and_a_lost_snakemake_folder_rerun_nothing(project):
    command, overlay = project.command(EFFECTS, MIXTURE), project.folder / "mine.yaml"
    overlay.write_text(
        "# a comment\nstudy: {replicates: 3, n_groups: 4, t_entity: [2]}\ngate: {replicates: 1}\n"
        "fit: {learning_rate: 1e-3, max_epochs: 5}\nmodels: {tiny: {source: ./weights}}\n"
    )
    shutil.rmtree(project.folder / ".snakemake")
    for path in sorted(project.folder.rglob("*"), key=lambda path: "figures" not in path.parts):
        os.utime(path)
    assert "Nothing to be done" in subprocess.run(command, **project.options).stdout


def test_resources_rerun_nothing(project):
    assert not project.build(EFFECTS, MIXTURE, compute={"batch_tokens": 64, "shard_tokens": 1, "threads": 2, "gpus": 2})


def test_a_fit_setting_reruns_the_fit_and_its_figure(project):
    assert project.build(EFFECTS, MIXTURE, fit={"learning_rate": 0.01}) == {"fit": 1, MIXTURE: 1}


def test_a_figures_code_reruns_that_figure_and_an_analysis_its_tables(project, tmp_path):
    project.root = tmp_path / "checkout"
    for part in ("bindlib", "workflow", "scripts", "envs"):
        shutil.copytree(ROOT / part, project.root / part)
    shutil.copy(ROOT / "config.yaml", project.root)
    for module in ("figures/mixture.py", "engine/fast.py"):
        with (project.root / "bindlib" / module).open("a") as file:
            file.write("EDITED = True\n")
    assert project.build(EFFECTS, MIXTURE) == {MIXTURE: 1}
    with (project.root / "bindlib/analysis/effects.py").open("a") as file:
        file.write("EDITED = True\n")
    assert project.build(EFFECTS, "-n") == {"tabulate": 1, EFFECTS: 1}


def test_an_edited_figure_is_drawn_again_whatever_its_times(project):
    before, numbers = project.numbers(EFFECTS), project.results / "figures" / f"{EFFECTS}.csv"
    numbers.write_text("edited")
    for path in project.results.rglob("*"):
        os.utime(path, (time.time() + 10**6,) * 2)
    assert project.build(f"results/figures/{EFFECTS}.html") == {EFFECTS: 1}
    assert_frame_equal(project.numbers(EFFECTS), before)


def on_disk(folder):
    """All but what Snakemake keeps for itself."""
    paths = {*folder.rglob("*")} - {*folder.glob(".snakemake/**/*")} | {*folder.glob(".snakemake/bindlib*")}
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths - {folder / "mine.yaml"}}


def test_looking_at_a_copied_damaged_and_future_dated_study_changes_nothing_on_disk(project):
    next(iter(project.replicates())).write_bytes(b"damaged")
    (project.results / "figures" / f"{EFFECTS}.csv").write_text("edited")
    for path in project.results.rglob("*"):
        os.utime(path, (time.time() + 10**6,) * 2)
    before, program = on_disk(project.folder), Path(sys.executable).with_name("bindlib")
    assert project.build(EFFECTS, MIXTURE, "-n").keys() == {"patch", "tabulate", "fit", EFFECTS, MIXTURE}
    for flag in ("--summary", "--dag=dot"):
        assert EFFECTS in project.run(EFFECTS, MIXTURE, flag)
    for command in (["plan", "--configfile", PRESETS / "test.yaml", "mine.yaml"], ["prune"]):
        subprocess.run([program, *command], check=True, **project.options)
    assert on_disk(project.folder) == before
    assert project.build(EFFECTS) == {"patch": 1, "tabulate": 1, EFFECTS: 1}


def test_a_build_with_nothing_to_do_notes_the_files_that_it_has_checked(project):
    caches = [project.results / "models/digests.json", next(iter(project.replicates())).with_name(".checked.json")]
    for cache in caches:
        cache.unlink()
    assert not project.build(EFFECTS) and all(cache.exists() for cache in caches)


def graph(project, *targets, **changes):
    """The edges between rules in Snakemake's --dag, and the rules that it draws as still to run."""
    dot = project.run(*targets, "--dag=dot", **changes)
    nodes = re.findall(r'(\d+)\[label = "(\w+).*style="(.*)"', dot)
    rules = {node: rule for node, rule, _ in nodes}
    edges = {(rules[first], rules[second]) for first, second in re.findall(r"(\d+) -> (\d+)", dot)}
    return edges, {rule for _, rule, style in nodes if "dashed" not in style}


def test_the_graph_of_a_finished_study_leads_from_the_model_to_each_figure(project):
    found = {"models": {"tiny": {"prompt": "auto"}}}
    project.build(EFFECTS, **found)
    edges, to_run = graph(project, EFFECTS, **found)
    assert edges >= {*pairwise(["fetch_model", "localize", "gate", "patch", "tabulate", EFFECTS])} and not to_run


def test_the_graph_of_a_half_built_study_marks_just_the_jobs_that_a_build_would_run(project):
    changed = {"fit": {"learning_rate": 0.01}}
    edges, to_run = graph(project, EFFECTS, MIXTURE, **changed)
    assert edges >= {("patch", "tabulate"), ("fit", MIXTURE)} and to_run == {"fit", MIXTURE}
    edges, to_run = graph(project, MIXTURE)
    assert edges >= {*pairwise(["fetch_model", "gate", "patch", "fit", MIXTURE])} and not to_run


def test_an_image_never_outlasts_the_figure_that_it_shows(project):
    require(shutil.which("chromium"), "needs Chromium")
    image = project.results / "figures" / f"{EFFECTS}.svg"
    target = str(image.relative_to(project.folder))
    assert project.build(target) == {"image": 1} and not project.build(target, "-n")
    earlier, view = image.read_bytes(), image.with_suffix(".svg-views") / "002.svg"
    view.parent.mkdir(exist_ok=True)
    view.touch()
    project.build(EFFECTS, study={"replicates": 2})
    assert not image.exists() and not view.exists()
    image.write_bytes(earlier)
    assert project.build(target, "-n", study={"replicates": 2}) == {"image": 1}


def test_forcing_the_gate_resolves_the_runs_anew_and_forcing_a_figure_does_not(project):
    assert project.build(EFFECTS, "-n", "-R", "gate").keys() >= {"gate", "patch", "tabulate"}
    assert project.build(EFFECTS, "-n", "-F").keys() >= ALL_MODEL_JOBS
    assert project.build(EFFECTS, "-n", "-f") == {EFFECTS: 1}


def test_only_the_target_fetch_restores_a_purged_download(project):
    (pin,) = (path for path in project.results.glob("models/tiny/*.json") if "downloads" in read_record(path))
    assert not project.build("fetch", "-n")
    write_record(pin, read_record(pin) | {"downloads": ["models--org--tiny/snapshots/0/model.safetensors"]})
    assert project.build("fetch", "-n") == {"fetch_model": 1, "fetch": 1} and not project.build(EFFECTS, "-n")
    (project.results / "figures" / f"{MIXTURE}.csv").write_text("edited")
    assert project.build("fetch", MIXTURE, "-n") == {"fetch_model": 1, "fetch": 1, MIXTURE: 1}


def test_more_then_fewer_replicates_compute_only_the_new_ones_and_the_figure_follows(project):
    before, numbers = project.replicates(), project.numbers(EFFECTS)
    assert project.build(EFFECTS, study={"replicates": 5}) == {"patch": 1, "tabulate": 1, EFFECTS: 1}
    assert before.items() < project.replicates().items() and len(project.replicates()) == 5
    assert not project.numbers(EFFECTS).equals(numbers)
    assert project.build(EFFECTS, study={"replicates": 2}) == {"tabulate": 1, EFFECTS: 1}
    assert patches(project)["replicate"].max() == 1
    shutil.rmtree(project.folder / ".snakemake")
    assert project.build(f"results/figures/{EFFECTS}.html") == {EFFECTS: 1}
    assert_frame_equal(project.numbers(EFFECTS), numbers)


def test_a_build_with_nothing_to_do_is_still_the_last_study_and_a_dry_run_is_not(project):
    project.build("positional_confusion", study={"replicates": 2})
    assert not project.build(EFFECTS, "-n") and patches(project)["replicate"].max() == 1
    assert not project.build(EFFECTS) and patches(project)["replicate"].max() == 2


def test_one_more_task_or_model_runs_only_its_own_jobs(project):
    own = {"dataset": 1, "gate": 1, "patch": 1, "tabulate": 1, EFFECTS: 1}
    assert project.build(EFFECTS, "-n", study={"tasks": ["boxes", "music"]}) == own
    more = {"models": {"other": {"source": "random:tiny"}}, "study": {"models": ["tiny", "other"]}}
    assert project.build(EFFECTS, "-n", **more) == own | {
        "fetch_model": 1,
        "localize": 1,
    }  # its style and layer are `auto`


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"models": {"tiny": {"dtype": "bfloat16"}}}, {"models": {"tiny": {"revision": "main"}}}]
)
def test_the_seed_dtype_or_revision_reruns_all_that_depends_on_it(project, change):
    assert project.build(EFFECTS, "-n", **change).keys() >= ALL_MODEL_JOBS | {"tabulate", EFFECTS}


def test_a_tasks_words_rerun_its_jobs_and_its_comments_do_not(project):
    text = (BUILTIN / "boxes.yaml").read_text().replace("fillers.txt", "builtin/fillers.txt")
    own = {"study": {"tasks": ["boxes.yaml"]}}
    (project.folder / "boxes.yaml").write_text(f"# a comment\n{text}")
    assert not project.build(EFFECTS, **own)
    (project.folder / "boxes.yaml").write_text(text.replace("hammer", "tea"))
    own |= {"localization": {"task": "boxes.yaml"}, "experiments": {"across_tasks": [], "compare": []}}
    assert project.build(EFFECTS, "-n", **own).keys() >= ALL_MODEL_JOBS | {"tabulate", EFFECTS}


def test_new_weights_in_the_same_folder_give_new_logits(project):
    before = patches(project)
    save_tiny_model(project.folder / "weights", seed=1)
    assert project.build(EFFECTS).keys() >= ALL_MODEL_JOBS
    assert not (patches(project)["logits"] == before["logits"]).any()
    assert {len(json.loads(path.read_text())["holds"]) for path in project.results.glob("studies/*.json")} == {0}


def test_a_new_gate_with_the_same_outcome_recomputes_no_replicate(project):
    before = project.replicates("*/*/*")
    assert project.build(EFFECTS, gate={"warn_accuracy": 0.01})["gate"] == 1
    assert project.replicates("*/*/*") == before


def test_a_truncated_replicate_and_an_altered_table_are_recomputed(project):
    before, (damaged, *others) = patches(project), project.replicates().items()
    damaged[0].write_bytes(damaged[0].read_bytes()[:-100])
    assert project.build(EFFECTS) == {"patch": 1, "tabulate": 1, EFFECTS: 1}
    assert dict(others).items() < project.replicates().items()
    assert_frame_equal(patches(project), before)
    table = next(project.results.glob("tables/*/*/effects-*/*.parquet"))
    table.write_bytes(table.read_bytes().replace(b"PAR1", b"PAR2", 1))
    assert project.build(EFFECTS) == {"tabulate": 1, EFFECTS: 1}


def test_two_accelerate_processes_store_the_rows_of_one_at_any_shard_size(project):
    project.build(EFFECTS, study={"replicates": 7})
    alone = patches(project)
    for count, shard_tokens in ((1, 10**6), (4, 500), (7, 10**6)):
        for path in project.replicates():
            path.unlink()
        compute = {"gpus": 2, "allow_cpu": True, "shard_tokens": shard_tokens}
        output = project.run(EFFECTS, study={"replicates": count}, compute=compute, experiments={"design_control": []})
        assert_frame_equal(patches(project), alone.filter(alone["replicate"] < count))
        assert output.count(" replicates in ") == count  # each was computed once
    assert "4 of 4 replicates" in output and "3 of 3 replicates" in output


def test_a_dead_rank_fails_the_job_and_does_not_hang_it(project, monkeypatch):
    crash = "import os\nif os.environ.get('RANK') == '1':\n    os.kill(os.getpid(), 9)\n"
    (project.folder / "sitecustomize.py").write_text(crash)
    options = project.options
    options["env"]["PYTHONPATH"] += os.pathsep + str(project.folder)
    command = project.command(EFFECTS, study={"replicates": 5}, compute={"gpus": 2, "allow_cpu": True})
    done = subprocess.run(command, timeout=600, **options)
    assert done.returncode and "SIGKILL" in done.stdout and "A process of this job failed" in done.stdout


def test_a_killed_run_resumes_and_stores_the_rows_of_one_left_alone(project):
    many = {"study": {"replicates": 60}}
    process = subprocess.Popen(project.command(EFFECTS, **many), start_new_session=True, **project.options)
    while len(project.replicates()) < 6 and process.poll() is None:
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    survivors = project.replicates()
    assert 6 <= len(survivors) < 60
    project.build(EFFECTS, **many)
    assert survivors.items() < project.replicates().items()
    model = bindlib.load_model(project.folder / "weights", prompt="completion")
    alone = bindlib.patch_grid(model, "boxes", n_groups=4, t_entity=2, layer=1, replicates=60)
    assert_frame_equal(patches(project), alone.patches, abs_tol=1e-5)
