"""The noise ceiling and Equation 2's score against the number of replicates."""

from collections.abc import Sequence

import polars as pl

from bindlib.figures.chart import Chart, Panel, chart_each, labelled
from bindlib.figures.theme import COLOURS, INK, MAGENTA, SLATE, at, facets
from bindlib.figures.traces import add_line
from bindlib.store.results import Result

CEILING_COLOUR = MAGENTA
_CURVES = {
    "ceiling": (0, "ceiling", CEILING_COLOUR),
    "equation_2": (0, "Equation 2", COLOURS["positional"]),
    "gap": (1, "gap", SLATE),
}
_TRUSTED_FROM = 6  # replicates


def noise_ceiling(results: Sequence[Result]) -> Chart:
    return chart_each(results, _draw)


def ceiling_notes(replicates: int) -> list[str]:
    """What to know about a ceiling from so many replicates."""
    if replicates >= _TRUSTED_FROM:
        return []
    return [
        f"The ceiling rests on {replicates} replicates. With fewer than {_TRUSTED_FROM} it can lie well "
        "above the true one, by more than its interval, and the gap then looks too large."
    ]


def _draw(result: Result) -> Panel:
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
