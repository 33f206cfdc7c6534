"""Turn one run into the tables of one analysis."""

from bindlib.rules.analyse import analyse
from bindlib.rules.job import job

with job() as (study, output, _):
    analyse(study.job(output))
