"""Run the real workflow on a tiny offline study."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

WORKFLOW = Path(__file__).parents[2] / "workflow"


def write_study(folder, **overlay):
    (folder / "study.yaml").write_text(yaml.safe_dump({"study": {"t_entity": [2]}} | overlay))


def snakemake(folder, *arguments, launcher=(), **environment):
    """Its status, and all that it printed."""
    command = [*launcher, sys.executable, "-m", "snakemake", *arguments, "--snakefile", WORKFLOW / "Snakefile"]
    command += ["--configfile", WORKFLOW / "presets" / "test.yaml", "study.yaml"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, **output)
    return done.returncode, done.stdout


def require(present, reason):
    """Skip without it, but never in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
