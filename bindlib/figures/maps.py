"""Subplots that are heatmaps, and their colour scales."""

from typing import Any

import plotly.graph_objects as go
import polars as pl

from bindlib.figures.labels import AXES
from bindlib.figures.subplots import Subplot
from bindlib.figures.theme import at, whole_ticks
from bindlib.figures.traces import hover


def heatmap(title: str, table: pl.DataFrame, x: str, y: str, n: int, signed: float | None = None) -> Subplot:
    """Over two group indices: shares, or values between -`signed` and `signed`."""
    scale = {"colorscale": "Blues", "zmin": 0, "zmax": 1}
    if signed is not None:
        scale = {"colorscale": "RdBu_r", "zmin": -signed, "zmax": signed}

    def render(figure: go.Figure, panel: int) -> None:
        place, groups = at(figure, panel), pl.int_range(n, dtype=pl.Int32, eager=True)
        cells = groups.alias(y).to_frame().join(groups.alias(x).to_frame(), how="cross")
        cells = cells.join(table.with_columns(text=pl.Series(hover(table))), on=[y, x], how="left")
        cells = cells.sort(y, x)
        subplot = figure.get_subplot(**place)
        (_, right), (bottom, top) = subplot.xaxis.domain, subplot.yaxis.domain
        figure.add_heatmap(
            z=cells["value"].reshape((n, n)).to_list(),
            hovertext=cells["text"].reshape((n, n)).to_list(),
            hovertemplate=f"{AXES[y]} %{{y}}, {AXES[x]} %{{x}}<br>%{{hovertext}}<extra></extra>",
            hoverongaps=False,
            colorbar={"x": right, "y": (bottom + top) / 2, "len": top - bottom, "thickness": 8}
            | {"xpad": 4, "ypad": 0, "outlinewidth": 0, "tickfont_size": 10},
            **scale,
            **place,
        )
        figure.update_xaxes(range=[-0.5, n - 0.5], **whole_ticks(groups), **place)
        figure.update_yaxes(range=[n - 0.5, -0.5], showgrid=False, **whole_ticks(groups), **place)

    return Subplot(title, table, (AXES[x], AXES[y]), render)


def shared_map(title: str, table: pl.DataFrame, x: str, y: str, scale: str = "coloraxis") -> Subplot:
    """A heatmap over two columns, which name its axes. `colour_scale` sets the layout's `scale`."""
    axes = x.replace("_", " "), y.replace("_", " ")

    def render(figure: go.Figure, panel: int) -> None:
        place = at(figure, panel)
        figure.add_heatmap(
            x=table[x].to_list(),
            y=table[y].to_list(),
            z=table["value"].to_list(),
            text=hover(table),
            hovertemplate=f"{axes[0]} %{{x}}, {axes[1]} %{{y}}<br>%{{text}}<extra></extra>",
            hoverongaps=False,
            coloraxis=scale,
            **place,
        )
        figure.update_xaxes(tickvals=_ticks(table[x]), **place)
        figure.update_yaxes(showgrid=False, tickvals=_ticks(table[y]), **place)

    return Subplot(title, table, axes, render)


def colour_scale(title: str, low: float = 0, high: float = 1, **bar: Any) -> dict[str, Any]:
    """It diverges from white if it reaches below zero."""
    return {
        "colorscale": "RdBu_r" if low < 0 else "Viridis",
        "cmin": low,
        "cmax": high,
        "colorbar": {"title": {"text": title, "side": "right"}, "thickness": 12, "outlinewidth": 0} | bar,
    }


def extent(*tables: pl.DataFrame) -> float:
    """The limit of a colour scale around zero that holds all the tables' values."""
    return max((abs(value) for table in tables for value in table["value"]), default=0) or 1.0


def _ticks(values: pl.Series) -> list[int]:
    """Ten at most, and only at values that were measured: layers may come in steps."""
    measured = values.unique().sort().to_list()
    return measured[:: -(-len(measured) // 10)]
