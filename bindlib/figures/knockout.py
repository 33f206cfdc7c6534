"""§C: which paths of attention the answer needs, and in which layers."""

from collections.abc import Sequence
from dataclasses import replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.knockout import WINDOW
from bindlib.figures.chart import Chart, Panel, Text, chart_each, labelled
from bindlib.figures.maps import colour_scale, shared_map
from bindlib.figures.subplots import Subplot, arranged, laid_out, overlaid
from bindlib.figures.theme import at
from bindlib.figures.traces import hover, legend_entry
from bindlib.store.results import Result

_HEADER = ["Path", "Clean accuracy", "Cut in all layers", "Smallest window", "Held-out drop in accuracy"]


def attention_paths(results: Sequence[Result]) -> Chart:
    return chart_each(results, _paths)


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
    panel = laid_out(arranged(subplots, columns=4), coloraxis=colour_scale("accuracy"), showlegend=True)
    return replace(panel, text=Text(_HEADER, rows))


def _windows(path: str, windows: pl.DataFrame) -> Subplot:
    subplot = shared_map(f"{path} (clean {windows['clean'][0]:.2f})", windows, "first_layer", "last_layer")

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
