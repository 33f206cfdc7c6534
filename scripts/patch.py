"""Compute what is missing of some runs and scans. Under accelerate, a further argument lists each process's share."""

from pathlib import Path

from bindlib.rules.job import job
from bindlib.rules.patch import patch, patch_as_rank
from bindlib.study.batches import read_batch

with job() as (study, output, listing):
    if listing:
        patch_as_rank(read_batch(study, output), Path(*listing))
    else:
        patch(study, read_batch(study, output))
