"""The docs' examples run, and their tables and links are complete."""

import re
from dataclasses import replace

import pytest
import yaml

import bindlib
from tests.docs import examples
from tests.studies import BUILT_IN, FIGURES, ROOT, study

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_python_example_runs(tiny_folder, monkeypatch):
    localize, names = bindlib.localize, {}
    # A random model has no binding layer, so it is given one.
    monkeypatch.setattr(bindlib, "localize", lambda *given, **more: replace(localize(*given, **more), layer=2), False)
    exec(examples("python.md", "python")[0].replace("HuggingFaceTB/SmolLM2-360M-Instruct", str(tiny_folder)), names)
    assert len(names["run"].patches) == 4000 and 0 < names["fit"].jss <= 1


@pytest.mark.parametrize("page", ["scans.md", "../README.md"])
def test_the_example_scan_finds_the_repeated_name_in_gpt2(page):
    exec(examples(page, "python")[0], names := {})
    first = names["found"].summary().filter(layer=0)
    assert first["value"].round(3).sort().to_list() == [0] * (len(first) - 1) + [1]


def test_the_example_edits_move_gpt2s_answer():
    exec(examples("edits.md", "python")[0], names := {})
    assert names["done"].summary().filter(intervention="three heads")["value"].item() > 0.3


def test_the_walk_through_gives_a_study_of_the_new_task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task, config, _ = examples("tasks.md", "yaml")
    (tmp_path / "pets.yaml").write_text(task)
    (tmp_path / "rooms.txt").write_text(examples("tasks.md", "text")[0])
    planned = study(yaml.safe_load(config))
    assert {request.run.condition.task.name for request, _ in planned.needs("layer_sweep")} == {"pets"}


def test_the_numeric_example_is_scored_after_its_space(tmp_path):
    (tmp_path / "variables.yaml").write_text(examples("tasks.md", "yaml")[2])
    model = bindlib.load_model("random:tiny", "completion", form="spaced")
    run = bindlib.patch_grid(model, tmp_path / "variables.yaml", layer=1, n_groups=6, replicates=1)
    assert run.prompts["text"].str.contains(r"^(\w = \d; ){6}assert \w == $").all()


@pytest.mark.parametrize("page", ["config.md", "models.md", "cluster.md"])
def test_the_example_configs_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    below = [ROOT / "workflow/presets/paper.yaml"] if page == "cluster.md" else []
    assert not study(*below, yaml.safe_load(examples(page, "yaml")[0])).faults


def test_every_figure_and_experiment_is_documented():
    rows = re.findall(r"^\| `(\w+)` (★ )?\|", (ROOT / "docs/figures.md").read_text(), re.MULTILINE)
    assert {name: bool(star) for name, star in rows} == {name: figure.default for name, figure in FIGURES.items()}
    assert all(f"`{name}`" in (ROOT / "docs/config.md").read_text() for name in BUILT_IN.experiments)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists(), f"{page.name} → {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], page.name


def test_the_rows_of_each_table_are_equally_long():
    for page in PAGES:
        for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.MULTILINE):
            assert len({row.count("|") for row in table.splitlines()}) == 1, f"{page.name}: {table[:80]}"
