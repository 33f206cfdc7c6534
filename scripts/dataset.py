"""Check that a run's prompts can be built for its model."""

from bindlib.rules.job import job

with job() as (study, output, _):
    study.job(output).try_dataset()
