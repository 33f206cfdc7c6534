"""Check that a run's prompts can be built for its model."""

from bindlib.rules.datasets import try_dataset
from bindlib.rules.job import job

with job() as (study, output, _):
    try_dataset(study.job(output))
