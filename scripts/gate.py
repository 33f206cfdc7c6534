"""Judge a model on one task and target."""

from bindlib.rules.gate import gate
from bindlib.rules.job import job

with job() as (study, output, _):
    gate(study.job(output))
