"""Turn one run into the tables of one heavy analysis or of several light ones, or take a figure's own step."""

from bindlib.rules.analyse import analyse, tabulate, take_step
from bindlib.rules.job import job
from bindlib.study.batches import read_batch
from bindlib.study.experiment import Step

with job() as (study, output, _):
    if output.suffix == ".done":
        tabulate(study, read_batch(study, output))
    elif isinstance(work := study.job(output), Step):
        take_step(work)
    else:
        analyse(study, work)
