"""A folder in which the real workflow runs, as a user would run it."""

import os
import re
import subprocess
import sys
from collections import Counter
from copy import deepcopy

import polars as pl
import yaml
from snakemake.utils import update_config

from tests.studies import PRESETS, ROOT

SMALL = {"study": {"t_entity": [2], "n_groups": 4, "replicates": 3}, "gate": {"replicates": 1}}


class Project:
    def __init__(self, folder, settings=SMALL, root=ROOT, preset="test", launcher=()):
        self.folder, self.settings, self.root, self.preset = folder, settings, root, preset
        self.launcher, self.results = launcher, folder / "results"

    def command(self, *arguments, **changes):
        settings = deepcopy(self.settings)
        update_config(settings, changes)
        (self.folder / "mine.yaml").write_text(yaml.safe_dump(settings, allow_unicode=True))
        presets = [str(PRESETS / f"{self.preset}.yaml")] if self.preset else []
        snakemake = [sys.executable, "-m", "snakemake", "-s", str(self.root / "workflow" / "Snakefile")]
        return [*self.launcher, *snakemake, *arguments, "--configfile", *presets, "mine.yaml"]

    @property
    def options(self):
        environment = os.environ | {"PYTHONPATH": str(self.root)}
        return {
            "cwd": self.folder,
            "env": environment,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "text": True,
        }

    def run(self, *arguments, succeeds=True, **changes):
        done = subprocess.run(self.command(*arguments, **changes), timeout=1500, **self.options)
        assert (done.returncode == 0) == succeeds, done.stdout[-6000:]
        return done.stdout

    def build(self, *arguments, **changes):
        """How many jobs of each rule ran, or would run under -n."""
        return Counter(re.findall(r"^(?:local)?rule (\w+):$", self.run(*arguments, **changes), re.MULTILINE))

    def replicates(self, pattern="*/*/crossed-*"):
        """Each stored replicate with the time at which it was written."""
        return {path: path.stat().st_mtime_ns for path in self.results.glob(f"runs/{pattern}/*.parquet")}

    def numbers(self, figure):
        return pl.read_csv(self.results / "figures" / f"{figure}.csv", infer_schema_length=None)
