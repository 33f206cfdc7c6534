"""Check that a run's prompts can be built for its model."""

from bindlib.stages.datasets import try_dataset
from bindlib.stages.job import job

with job() as (study, output, _):
    try_dataset(study.job(output))
