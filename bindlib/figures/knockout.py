"""§C: which paths of attention the answer needs, and in which layers."""

from collections.abc import Sequence
from dataclasses import replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.knockout import WINDOW
from bindlib.figures.chart import Chart, Panel, Text, chart_each, labelled
from bindlib.figures.maps import Scale, column_map
from bindlib.figures.subplots import Subplot, arranged, laid_out, overlaid
from bindlib.figures.theme import at
from bindlib.figures.traces import hover, legend_entry
from bindlib.store.results import Result
from bindlib.store.verdicts import LOW_ACCURACY

_HEADER = ["Path", "Clean accuracy", "Cut in all layers", "Smallest window", "Held-out drop in accuracy"]


def attention_paths(results: Sequence[Result]) -> Chart:
    return chart_each(map(_without_gates_accuracy, results), _paths)


def _without_gates_accuracy(result: Result) -> Result:
    """The cuts are compared with the accuracy on their own prompts, so that is the one that the page gives."""
    warnings = [warning for warning in result.verdict.warnings if not warning.startswith(LOW_ACCURACY)]
    return replace(result, verdict=replace(result.verdict, warnings=warnings))


def _paths(result: Result) -> Panel:
    accuracy, clean, smallest = (result.tables[f"knockout_{x}"] for x in ("accuracy", "clean", "smallest"))
    drops = smallest.select(*WINDOW, pl.col("value", "low", "high", "rows").name.prefix("drop_"), "works")
    data = accuracy.join(clean.select("path", clean="value"), on="path").join(drops, on=WINDOW, how="left")
    subplots, rows = [], []
    for path, uncut in zip(clean["path"], hover(clean), strict=True):
        windows, chosen = labelled(result, data.filter(path=path).sort(WINDOW)), smallest.filter(path=path)
        everywhere = windows.filter(first_layer=0, last_layer=pl.max("last_layer"))
        subplots.append(_windows(path, windows))
        rows.append([path, uncut, *hover(everywhere, count=None), _finding(chosen), "".join(hover(chosen))])
    panel = laid_out(arranged(subplots, columns=4), showlegend=True)
    uncut = f"With nothing cut, accuracy on these prompts is {hover(clean.top_k(1, by='rows'), count=None)[0]}."
    return replace(panel, text=Text(_HEADER, rows), notes=[uncut, *panel.notes])


def _windows(path: str, windows: pl.DataFrame) -> Subplot:
    subplot = column_map(path, windows, "first_layer", "last_layer", Scale("accuracy"))

    def render(figure: go.Figure, panel: int) -> None:
        for first, last in windows.filter("works").select("first_layer", "last_layer").rows():
            figure.add_scatter(
                x=[first],
                y=[last],
                mode="markers",
                marker={"symbol": "circle-open", "size": 12, "color": "#e4572e", "line_width": 3},
                hoverinfo="skip",
                **legend_entry(figure, "smallest window that works"),
                **at(figure, panel),
            )

    return replace(overlaid(subplot, render), axes=("first layer cut", "last layer cut"))


def _finding(chosen: pl.DataFrame) -> str:
    if chosen.is_empty():
        return "none found"
    window = chosen.row(0, named=True)
    layers = f"layers {window['first_layer']} to {window['last_layer']}"
    if window["works"] is None:
        return f"{layers}, untested: too few replicates for an interval"
    return layers if window["works"] else f"none: {layers} did not hold up"
