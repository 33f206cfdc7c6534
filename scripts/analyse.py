"""Turn one run into the tables of one analysis, or a scan into its summary."""

from bindlib.rules.analyse import analyse, summarize
from bindlib.rules.job import job
from bindlib.study.scans import Scan

with job() as (study, output, _):
    if isinstance(work := study.job(output), Scan):
        summarize(work)
    else:
        analyse(study, work)
