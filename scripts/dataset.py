"""Check that a run's prompts can be built for its model, or that a scan's pairs suit it."""

from bindlib.rules.datasets import try_dataset
from bindlib.rules.job import job
from bindlib.rules.scans import try_pairs
from bindlib.study.scans import Scan

with job() as (study, output, _):
    if isinstance(work := study.job(output), Scan):
        try_pairs(work)
    else:
        try_dataset(work)
