"""Get the authors' files, or fit one target's."""

from bindlib.rules.authors import fetch_cells, fit_cells
from bindlib.rules.job import job

with job() as (study, output, _):
    if output == study.authors.cells:
        fetch_cells(study.authors)
    else:
        fit_cells(study.authors, output)
