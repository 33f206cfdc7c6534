"""Draw the figure that the further argument names, and stamp it."""

from bindlib.rules.job import job
from bindlib.rules.pages import draw

with job() as (study, output, (name,)):
    draw(study, name, output)
