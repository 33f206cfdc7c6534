"""Write the report of the figures that the further arguments name, and stamp it."""

from bindlib.rules.job import job
from bindlib.rules.pages import report

with job() as (study, output, figures):
    report(study, figures, output)
