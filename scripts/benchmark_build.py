"""Whole builds: the model jobs that the paper's study queues, and the time that the default study takes."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def build(folder: Path, *arguments: str) -> tuple[float, str]:
    folder.mkdir(parents=True)
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(ROOT / "workflow" / "Snakefile"), *arguments]
    environment, started = os.environ | {"PYTHONPATH": str(ROOT)}, time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, text=True, capture_output=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - started, done.stdout + done.stderr


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    paper = ["everything", "--dry-run", "--configfile", str(ROOT / "workflow" / "presets" / "paper.yaml")]
    jobs = re.findall(r"^rule (localize|gate|patch):$", build(scratch / "paper", *paper)[1], re.MULTILINE)
    print(f"paper.yaml queues {len(jobs)} jobs that load a model", flush=True)
    build(scratch / "download", "fetch")
    print(f"the default study takes {build(scratch / 'default')[0]:.0f} s")
