"""Write the report of the figures that the further arguments name, and stamp it."""

from bindlib.stages.job import job
from bindlib.stages.pages import report

with job() as (study, output, figures):
    report(study, figures, output)
