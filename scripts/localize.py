"""Find a model's prompt style and its layer ℓ."""

from bindlib.rules.job import job
from bindlib.rules.localize import localize

with job() as (study, output, _):
    localize(study.job(output))
