"""The lower bounds of the dependencies are true, and the same wherever they are stated."""

import re
import shutil
import sys
import tomllib

import pytest

from tests.studies import PRESETS, ROOT
from tests.workflow.test_installed import call, wheel

BOUND = r"([\w-]+)(?:\[\w+\])?>=([\d.]+)"
SMALL = """
models: {tiny: {source: adapter}}
study: {t_entity: [2]}
"""
SAVE = """
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM
from bindlib.running.random_model import random_network, random_tokenizer
random_network("tiny").save_pretrained("base")
random_tokenizer().save_pretrained("base")
base = AutoModelForCausalLM.from_pretrained("base", use_kernels=False)
get_peft_model(base, LoraConfig(r=2, target_modules=["q_proj"])).save_pretrained("adapter")
"""


def bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return dict(re.findall(BOUND, " ".join([*project["dependencies"], *project["optional-dependencies"]["images"]])))


def test_the_conda_environments_and_the_snakefile_state_the_packages_own_bounds():
    stated = re.findall(BOUND, "".join(path.read_text() for path in ROOT.glob("envs/*.yaml")))
    assert {(name.removeprefix("python-"), version) for name, version in stated} <= bounds().items()
    assert f'min_version("{bounds()["snakemake"]}")' in (ROOT / "workflow" / "Snakefile").read_text()


@pytest.mark.slow
def test_the_lowest_versions_that_are_allowed_build_a_study_and_plan_it_for_slurm(tmp_path, monkeypatch):
    """This downloads a CUDA build of torch, some 3 GB."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    programs = tmp_path / "venv" / "bin"
    call(sys.executable, "-m", "venv", programs.parent)
    call(programs / "pip", "install", "uv")
    install = [programs / "uv", "pip", "install", "--python", programs / "python"]
    call(*install, "--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml")
    call(*install, "--no-deps", wheel(tmp_path / "wheel"))
    installed = dict(re.findall(r"(\S+)==(\S+)", call(programs / "uv", "pip", "freeze", *install[3:])))
    later = {
        name: installed[name]
        for name, bound in bounds().items()
        if name in installed and not f"{installed[name]}.".startswith(f"{bound}.")
    }
    assert not later, "these bounds cannot be installed together, so raise them"

    call(programs / "bindlib", "init", "study", cwd=tmp_path)
    study = tmp_path / "study"
    call(programs / "python", "-c", SAVE, cwd=study)
    shutil.copy(PRESETS / "test.yaml", study)
    (study / "small.yaml").write_text(SMALL)
    settings = ["--configfile", "test.yaml", "small.yaml"]
    call(programs / "bindlib", "run", "--workflow-profile", "slurm", "-n", *settings, cwd=study)
    call(programs / "bindlib", "run", "all", "subspaces", *settings, cwd=study)
    assert "tiny" in (study / "results" / "report" / "index.html").read_text(encoding="utf-8")
