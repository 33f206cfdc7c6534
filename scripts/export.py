"""Write a figure as SVG or PDF."""

from bindlib.stages.job import job
from bindlib.stages.pages import export

with job() as (study, output, _):
    export(study, output)
