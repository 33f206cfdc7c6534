"""Judge a model on some tasks and targets."""

from bindlib.rules.gate import gate
from bindlib.rules.job import job
from bindlib.study.batches import read_batch

with job() as (study, output, _):
    gate(read_batch(study, output))
