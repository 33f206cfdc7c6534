"""Write a figure as an image or a table."""

from bindlib.rules.job import job
from bindlib.rules.pages import export

with job() as (study, output, _):
    export(study, output)
