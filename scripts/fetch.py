"""Download a model, pin its commit, and record its tokenizer."""

from bindlib.stages.fetch import fetch
from bindlib.stages.job import job

with job() as (study, output, _):
    fetch(study.job(output))
