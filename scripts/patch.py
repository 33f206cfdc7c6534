"""Compute a shard's missing replicates. Under accelerate, the further arguments list them."""

from bindlib.rules.job import job
from bindlib.rules.patch import patch, patch_as_rank

with job() as (study, output, replicates):
    if replicates:
        patch_as_rank(study.job(output), list(map(int, replicates)))
    else:
        patch(study.job(output))
