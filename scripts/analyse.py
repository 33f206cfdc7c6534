"""Turn one run into the tables of one analysis."""

from bindlib.stages.analyse import analyse
from bindlib.stages.job import job

with job() as (study, output, _):
    analyse(study.job(output))
