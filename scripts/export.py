"""Write a figure as SVG or PDF."""

from bindlib.report.images import write_image
from bindlib.stages.job import job
from bindlib.study.progress import FIGURE_FOLDER

with job() as (_study, output, _):
    write_image(FIGURE_FOLDER, output.stem, output)
