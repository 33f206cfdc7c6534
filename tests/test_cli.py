import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from snakemake import cli as snakemake
from typer.testing import CliRunner

from bindlib.cli import app
from bindlib.commands.build import NOT_A_BUILD, WORDY
from bindlib.commands.project import merged_config, parse, snakemake_arguments
from bindlib.study.config import validate
from bindlib.study.overlays import HOME, command_for


@pytest.fixture(autouse=True)
def _in_a_new_study(tmp_path, monkeypatch):
    assert invoke("init", str(tmp_path / "my study")).exit_code == 0
    monkeypatch.chdir(tmp_path / "my study")


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def configfiles(*arguments):
    return list(map(str, parse(snakemake_arguments(arguments)).configfile))


def test_help_and_plan_import_no_torch():
    code = "import sys; from bindlib.cli import app\nfor a in '--help', 'plan': app([a], standalone_mode=False)"
    done = subprocess.run([sys.executable, "-c", f"{code}\nsys.exit('torch' in sys.modules)"], capture_output=True)
    assert done.returncode == 0 and b"prune" in done.stdout and b"rows left" in done.stdout


def test_init_writes_the_defaults_with_comments_that_fit_and_never_overwrites(monkeypatch):
    assert "bindlib run --configfile" in Path("config.yaml").read_text(encoding="utf-8")
    own = merged_config()
    Path("config.yaml").write_text("seed: 7")
    Path("presets/test.yaml").unlink()
    assert "Kept your config.yaml" in invoke("init", ".").output
    assert validate(merged_config()).seed == 7 and Path("presets/test.yaml").exists()
    assert invoke("init", "config.yaml").exit_code == 1
    monkeypatch.chdir(HOME)
    assert merged_config() == own


def test_a_further_configfile_is_laid_over_the_folders_own():
    preset = "presets/test.yaml"
    assert configfiles() == ["config.yaml"]
    assert configfiles("interplay", "--configfile", preset, "-n") == ["config.yaml", preset]
    assert configfiles(f"--configfile={preset}", "--", "interplay") == ["config.yaml", preset]
    assert "tiny" in invoke("plan", "interplay", "--configfile", preset).output
    assert " 9,000 " in invoke("plan", "--config", "study={replicates: 9}").output


def test_in_the_checkout_run_is_the_same_study_as_snakemake(monkeypatch):
    monkeypatch.chdir(HOME)
    assert configfiles() == []
    assert configfiles("--configfile", "workflow/presets/test.yaml") == ["workflow/presets/test.yaml"]
    assert command_for([], "interplay") == "snakemake interplay"


@pytest.mark.parametrize("given", [[], ["--configfile", "a b.yaml"], ["--config", "seed=1"]])
def test_a_pages_command_is_the_one_that_built_it(given):
    Path("a b.yaml").write_text("seed: 1")
    flags = ["--configfile", *configfiles(*given), *(given if "--config" in given else [])]
    assert command_for(flags, "interplay") == shlex.join(["bindlib", "run", "interplay", *given])


@pytest.mark.parametrize("status", [0, 1])
def test_run_passes_flags_and_the_status_on_and_names_only_a_page_that_was_built(monkeypatch, status):
    def main(arguments):
        given.append(snakemake.parse_args(arguments)[1])
        sys.exit(status)

    given, page = [], Path("results/report/index.html").absolute()
    page.parent.mkdir(parents=True)
    page.touch()
    monkeypatch.setattr(snakemake, "main", main)
    result = invoke("run", "everything", "--workflow-profile", "slurm")
    assert result.exit_code == status and (str(page) in result.output) == (status == 0)
    assert given[0].targets == ["everything"] and given[0].executor == "slurm"
    assert str(page) not in invoke("run", "-n").output


@pytest.mark.parametrize("command", ["run", "plan"])
@pytest.mark.parametrize("text", [None, "study: [", "- a list"])
def test_a_bad_configfile_is_named(command, text):
    if text:
        Path("mine.yaml").write_text(text)
    result = invoke(command, "--configfile", "mine.yaml")
    assert result.exit_code == 1 and result.stderr.startswith("Error: The config file mine.yaml")


def test_run_outside_a_study_starts_nothing():
    Path("config.yaml").unlink()
    assert "bindlib init" in invoke("run").stderr and not Path("results").exists()


def test_a_home_that_cannot_be_written_is_one_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "config.yaml"))
    result = CliRunner().invoke(app, ["run", "-n"], catch_exceptions=False)
    assert result.exit_code == 1 and "Set XDG_CACHE_HOME" in result.stderr


def test_the_flags_that_turn_the_display_off_are_snakemakes_and_off_by_default():
    assert not any(getattr(parse([]), flag) for flag in (*NOT_A_BUILD, *WORDY))


def test_a_plan_leaves_no_bytecode_of_a_plugins_neighbour(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("beside_the_plugin.py").touch()
    Path("mine.py").write_text("import beside_the_plugin\n" + (HOME / "docs" / "moved.py").read_text(encoding="utf-8"))
    assert invoke("plan", "moved", "--config", "plugins=[mine.py]").exit_code == 0
    assert "beside_the_plugin" in sys.modules and not Path("__pycache__").exists()
