"""The noise ceiling and Equation 2's score against the number of replicates."""

from dataclasses import replace

import numpy as np
import polars as pl

from bindlib.analysis.cell_means import estimate_of, fold_sums, jackknife_means, split_cells
from bindlib.analysis.mixture import BOUNDS, equation_2, jss_of
from bindlib.analysis.mixture_training import train_jackknife
from bindlib.experiments.grid.ceilings import MIN_FOR_CEILING, ceiling_notes, ceilings, obstacle_to_ceiling
from bindlib.figures.chart import Panel, labelled
from bindlib.figures.theme import COLOURS, INK, MAGENTA, SLATE, at, facets
from bindlib.figures.traces import add_line
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result, Tables
from bindlib.store.runs import Run
from bindlib.store.specs import FitSettings
from bindlib.study.experiment import Analysis, captioned

_POINTS = 6
_MULTIPLES = (2, 4, 8)  # of the run's replicates, to which the curves are projected

_CURVES = {
    "ceiling": (0, "ceiling", MAGENTA),
    "equation_2": (0, "Equation 2", COLOURS["positional"]),
    "gap": (1, "gap", SLATE),
}


def tabulate(run: Run, settings: FitSettings) -> Tables:
    """Each point is what a run of the first so many replicates gives; beyond the last, a projection."""
    if obstacle := obstacle_to_ceiling(run, MIN_FOR_CEILING):
        return {"noise_ceiling_notes": pl.DataFrame({"note": [obstacle]})}
    n, seed, total = run.spec.design.n_groups, run.spec.seed, len(run.sources)
    split, points = split_cells(n, np.ones(n**3), seed), []
    for count in np.unique(np.geomspace(MIN_FOR_CEILING, total, _POINTS).round().astype(int)):
        sums = fold_sums(replace(run, sources=run.sources[:count]))
        means = jackknife_means(sums)
        fit = train_jackknife(equation_2(n, settings), means, split, settings, seed)
        score = jss_of(fit.predict(split.test, means.queries), means, split.test)
        ceiling = ceilings(sums[..., split.test])
        gap, rows = ceiling - score, int(means.rows[0, split.test].sum())
        points += _point(ceiling, gap, count, rows)
    for multiple in _MULTIPLES:
        points += _point(1 - (1 - ceiling) / multiple, gap, total * multiple, None)
    return {"noise_ceiling": pl.concat(points, how="vertical_relaxed")}


def _point(ceiling: np.ndarray, gap: np.ndarray, replicates: int, rows: int | None) -> list[pl.DataFrame]:
    curves = {"ceiling": ceiling, "equation_2": ceiling - gap, "gap": gap}
    return [
        estimate_of(
            values,
            () if name == "gap" else BOUNDS["jss"],
            curve=name,
            replicates=int(replicates),
            projected=rows is None,
            rows=rows,
        )
        for name, values in curves.items()
    ]


@captioned("Noise ceiling", [Analysis(tabulate, "fit", heavy=True)], category="Beyond the paper", rank=290)
@view_per_run
def noise_ceiling(result: Result) -> Panel:
    """A cell's measured distribution is a mean over replicates, so it is noisy, and even a perfect model of the three
    indices would score below 1. The ceiling estimates that best score from how far the means move when replicates are
    left out. In “Score on the test cells” each point uses the first so many replicates and refits Equation 2 on them.
    Bands are 95% jackknife intervals, from three replicates up.

    The distance from the ceiling to 1 is noise, which more replicates remove. The “Gap to the ceiling” is what Equation
    2 misses. There are enough replicates when the noise is small beside the difference that you care about. Dotted
    lines are projections: they assume that noise falls as one over the number of replicates and that the gap stays.
    With few replicates and nearly one-hot rows the ceiling errs high.
    """
    if "noise_ceiling" not in result.tables:
        return Panel(pl.DataFrame(), notes=result.tables["noise_ceiling_notes"]["note"].to_list())
    table = result.tables["noise_ceiling"]
    figure = facets(["Score on the test cells", "Gap to the ceiling"], height=300)
    for curve, (panel, name, colour) in _CURVES.items():
        rows = table.filter(curve=curve)
        add_line(figure, panel, rows.filter(projected=False), "replicates", name, colour)
        onward = rows.filter(pl.col("replicates") >= result.replicates).drop("rows")
        add_line(figure, panel, onward, "replicates", f"{name}, projected", colour, dash="dot")
    ticks = table["replicates"].unique().sort().to_list()
    figure.update_xaxes(title_text="replicates", type="log", tickvals=ticks)
    figure.update_yaxes(title_text="JSS", **at(figure, 0))
    figure.update_yaxes(
        title_text="ceiling − Equation 2", rangemode="tozero", zeroline=True, zerolinecolor=INK, **at(figure, 1)
    )
    return Panel(labelled(result, table), figure, notes=ceiling_notes(result.replicates))
