"""Find a model's prompt style and its layer ℓ."""

from bindlib.stages.job import job
from bindlib.stages.localize import localize

with job() as (study, output, _):
    localize(study.job(output))
