"""Turn one run into the tables of one heavy analysis or of several light ones."""

from bindlib.rules.analyse import analyse, tabulate
from bindlib.rules.job import job
from bindlib.study.batches import read_batch

with job() as (study, output, _):
    if output.suffix == ".done":
        tabulate(study, read_batch(study, output))
    else:
        analyse(study, study.job(output))
