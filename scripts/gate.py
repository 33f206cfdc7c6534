"""Judge a model on one task and target."""

from bindlib.stages.gate import gate
from bindlib.stages.job import job

with job() as (study, output, _):
    gate(study.job(output))
