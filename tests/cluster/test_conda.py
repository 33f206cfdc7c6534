import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bindlib.store.parquet import header_of, open_table
from tests.needs import require
from tests.workflow.project import Project


@pytest.mark.slow
def test_the_environments_run_the_rules_and_have_a_cuda_torch(tmp_path):
    """They take some 7 GB. Set SNAKEMAKE_CONDA_PREFIX to keep them for the next run."""
    require(shutil.which("conda"), "conda is not on PATH")
    two_processes = {"models": {"tiny": {"gpus": 2}}, "compute": {"allow_cpu": True}}
    prefix = Path(os.environ.get("SNAKEMAKE_CONDA_PREFIX", tmp_path / "envs"))

    Project(tmp_path).run("all", "--sdm", "conda", "--conda-prefix", prefix, **two_processes)

    assert (tmp_path / "results/report/index.html").exists()
    (torchrun,) = prefix.glob("*/bin/torchrun")
    asked = [torchrun.with_name("python"), "-c", "import torch; print(torch.__version__, torch.version.cuda)"]
    version, cuda = subprocess.check_output(asked, text=True).split()
    assert cuda != "None"
    runs = tmp_path.glob("results/runs/**/*.parquet")
    assert {header_of(open_table(path))["versions"]["torch"] for path in runs} == {version}
