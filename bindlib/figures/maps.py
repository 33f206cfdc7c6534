"""Subplots that are heatmaps, and their colour scales."""

from dataclasses import dataclass

import plotly.graph_objects as go
import polars as pl

from bindlib.figures.labels import AXES
from bindlib.figures.layout import suffix
from bindlib.figures.subplots import Subplot
from bindlib.figures.theme import at, whole_ticks
from bindlib.figures.traces import hover


@dataclass(frozen=True)
class Scale:
    """Of colours. It diverges from white if it reaches below zero."""

    title: str
    low: float = 0
    high: float = 1
    colours: str = "Viridis"
    step: int | None = None  # between its ticks, if it is of indices

    def add(self, figure: go.Figure, panel: int) -> str:
        """Each panel has a colour axis of its own, so that its bar can follow it. This gives its name."""
        title, name = {"text": self.title, "side": "right"}, f"coloraxis{suffix(panel)}"
        bar = {"title": title, "dtick": self.step, "outlinewidth": 0, "xpad": 4, "ypad": 0, "yanchor": "top"}
        colours = "RdBu_r" if self.low < 0 else self.colours
        figure.update_layout({name: {"colorscale": colours, "cmin": self.low, "cmax": self.high, "colorbar": bar}})
        return name


SHARES = Scale("share of the row", colours="Blues")


def around_zero(title: str, *tables: pl.DataFrame) -> Scale:
    return Scale(title, -extent(*tables), extent(*tables))


def extent(*tables: pl.DataFrame) -> float:
    return max((abs(value) for table in tables for value in table["value"].drop_nulls()), default=0) or 1.0


def heatmap(title: str, table: pl.DataFrame, x: str, y: str, n: int, scale: Scale = SHARES) -> Subplot:
    """Over two group indices."""

    def render(figure: go.Figure, panel: int) -> None:
        place, groups = at(figure, panel), pl.int_range(n, dtype=pl.Int32, eager=True)
        cells = groups.alias(y).to_frame().join(groups.alias(x).to_frame(), how="cross")
        cells = cells.join(table.with_columns(text=pl.Series(hover(table))), on=[y, x], how="left")
        cells = cells.sort(y, x)
        figure.add_heatmap(
            z=cells["value"].reshape((n, n)).to_list(),
            hovertext=cells["text"].reshape((n, n)).to_list(),
            hoverinfo="x+y+text",
            hoverongaps=False,
            coloraxis=scale.add(figure, panel),
            **place,
        )
        figure.update_xaxes(range=[-0.5, n - 0.5], **whole_ticks(groups), **place)
        figure.update_yaxes(range=[n - 0.5, -0.5], showgrid=False, **whole_ticks(groups), **place)

    return Subplot(title, table, (AXES[x], AXES[y]), render)


def column_map(title: str, table: pl.DataFrame, x: str, y: str, scale: Scale) -> Subplot:
    """A heatmap over any two columns, which name its axes."""
    axes = x.replace("_", " "), y.replace("_", " ")

    def render(figure: go.Figure, panel: int) -> None:
        place = at(figure, panel)
        figure.add_heatmap(
            x=table[x].to_list(),
            y=table[y].to_list(),
            z=table["value"].to_list(),
            hovertext=hover(table),
            hoverinfo="x+y+text",
            hoverongaps=False,
            coloraxis=scale.add(figure, panel),
            **place,
        )
        figure.update_xaxes(tickvals=_ticks(table[x]), **place)
        figure.update_yaxes(showgrid=False, tickvals=_ticks(table[y]), **place)

    return Subplot(title, table, axes, render)


def _ticks(values: pl.Series) -> list[int]:
    """Eight at most, and only at values that were measured: layers may come in steps."""
    measured = values.unique().sort().to_list()
    return measured[:: -(-len(measured) // 8)]
