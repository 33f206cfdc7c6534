"""Download a model, pin its commit, and record its tokenizer."""

from bindlib.rules.fetch import fetch
from bindlib.rules.job import job

with job() as (study, output, _):
    fetch(study.job(output))
