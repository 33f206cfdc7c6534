"""A scripted study, and its figures and report built as the workflow builds them."""

from functools import cache

from bindlib.analysis import effects, mixture_scores
from bindlib.experiments.grid import explorer
from bindlib.figures.settings import with_settings
from bindlib.report.figure_page import About, write_figure
from bindlib.report.site import write_report
from bindlib.store.specs import FitSettings
from tests.planted import Planted
from tests.scripted import result
from tests.studies import BUILT_IN, FIGURES

ABOUTS = {
    name: About(
        name,
        figure.title,
        figure.paper,
        figure.category,
        f"snakemake {name}",
        [figure.caption],
        next(iter(BUILT_IN.needs[name])),
    )
    for name, figure in FIGURES.items()
}


@cache
def grid(n, replicates=3):
    """A run of a planted mixture, and its result."""
    run = Planted(n).run(replicates)
    fit = mixture_scores.tabulate(run, FitSettings(0.2, max_epochs=40))
    return run, result("grid", run, effects.tabulate(run) | fit | explorer.tabulate(run))


def _changes(wanted, figures):
    """These results come from no config, so this stands in for the overlay."""
    return "; ".join(run.change for runs in wanted.values() for run in runs)


def build(folder, current):
    for name, results in current.items():
        draw = FIGURES[name].plot
        write_figure(folder / "figures", ABOUTS[name], with_settings(draw(results), results))
    write_report(folder / "report", folder / "figures", list(ABOUTS.values()), current, _changes)
    return folder / "report"
