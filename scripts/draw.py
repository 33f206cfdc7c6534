"""Draw the figure that the further argument names, and stamp it."""

from bindlib.stages.job import job
from bindlib.stages.pages import draw

with job() as (study, output, (name,)):
    draw(study, name, output)
