"""Turn one run into the tables of one heavy analysis or of several light ones, or a scan into its summary."""

from bindlib.rules.analyse import analyse, tabulate
from bindlib.rules.job import job
from bindlib.rules.scans import summarize
from bindlib.study.batches import read_batch
from bindlib.study.scans import Scan

with job() as (study, output, _):
    if output.suffix == ".done":
        tabulate(study, read_batch(study, output))
    elif isinstance(work := study.job(output), Scan):
        summarize(work)
    else:
        analyse(study, work)
