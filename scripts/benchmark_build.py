"""Whole builds: the model jobs that the paper's study queues, and the default study beside an earlier release's."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--against", default="470c836", help="a commit of this repository; by default that of 1.0")
parser.add_argument("--keep", type=Path, help="build here, and keep the results")
options = parser.parse_args()


def build(code: Path, folder: Path, *arguments: str) -> tuple[float, str]:
    folder.mkdir(parents=True)
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(code / "workflow" / "Snakefile"), *arguments]
    environment, started = os.environ | {"PYTHONPATH": str(code)}, time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, text=True, capture_output=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - started, done.stdout + done.stderr


with tempfile.TemporaryDirectory() as name:
    scratch = options.keep or Path(name)
    paper = ["everything", "--dry-run", "--configfile", str(ROOT / "workflow" / "presets" / "paper.yaml")]
    jobs = re.findall(r"^rule (localize|gate|patch):$", build(ROOT, scratch / "paper", *paper)[1], re.MULTILINE)
    print(f"paper.yaml queues {len(jobs)} jobs that load a model (target: at most 40)", flush=True)

    (earlier := scratch / "code").mkdir()
    archive = subprocess.run(["git", "archive", options.against], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
    build(ROOT, scratch / "download", "fetch")
    then, now = (build(code, scratch / side)[0] for code, side in ((earlier, "then"), (ROOT, "now")))
    print(f"the default study: {now:.0f} s, and {then:.0f} s at {options.against}: {then / now:.2f}× (target 1.5×)")
