"""Further tiles: maps that share a colour scale, grouped bars, and dotted levels to compare with."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import plotly.graph_objects as go
import polars as pl

from bindlib.figures.chart import Panel
from bindlib.figures.theme import at, error_bars, hover, is_new
from bindlib.figures.tiles import Tile


def shared_map(title: str, table: pl.DataFrame, x: str, y: str, scale: str = "coloraxis") -> Tile:
    """A heatmap over two columns, which name its axes. `colour_scale` sets the layout's `scale`."""
    axes = x.replace("_", " "), y.replace("_", " ")

    def draw(figure: go.Figure, panel: int) -> None:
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

    return Tile(title, table, axes, draw)


def _ticks(values: pl.Series) -> list[int]:
    """Ten at most, and only at values that were measured: layers may come in steps."""
    measured = values.unique().sort().to_list()
    return measured[:: -(-len(measured) // 10)]


def colour_scale(title: str, low: float = 0, high: float = 1, **bar: Any) -> dict[str, Any]:
    """It diverges from white if it reaches below zero."""
    return {
        "colorscale": "RdBu_r" if low < 0 else "Viridis",
        "cmin": low,
        "cmax": high,
        "colorbar": {"title": {"text": title, "side": "right"}, "thickness": 12, "outlinewidth": 0} | bar,
    }


def grouped_bars(
    title: str, table: pl.DataFrame, x: str, series: str, colours: Mapping[str, str], axes: tuple[str, str]
) -> Tile:
    """For each name in the column `x`, a bar per value of the column `series`."""

    def draw(figure: go.Figure, panel: int) -> None:
        for name, colour in colours.items():
            if len(bars := table.filter(pl.col(series) == name)):
                figure.add_bar(
                    x=bars[x].to_list(),
                    y=bars["value"].to_list(),
                    error_y=error_bars(bars),
                    name=name,
                    marker_color=colour,
                    hovertext=hover(bars),
                    hoverinfo="x+text+name",
                    offsetgroup=name,
                    legendgroup=name,
                    showlegend=is_new(figure, name),
                    **at(figure, panel),
                )

    return Tile(title, table, axes, draw)


def with_levels(tile: Tile, levels: Mapping[float, str], **y_axis: Any) -> Tile:
    """The tile with a named, dotted line at each level."""

    def draw(figure: go.Figure, panel: int) -> None:
        tile.draw(figure, panel)
        for level, name in levels.items():
            label = {"text": name, "textposition": "end", "font": {"size": 11, "color": "#5c677d"}}
            line = {"dash": "dot", "width": 1, "color": "#5c677d"}
            figure.add_hline(level, line=line, label=label, **at(figure, panel))
        figure.update_yaxes(**y_axis, **at(figure, panel))

    return replace(tile, draw=draw)


def laid_out(panel: Panel, **layout: Any) -> Panel:
    """The panel, with these settings in the layout of its plot if it has one."""
    if panel.plot is not None:
        panel.plot.update_layout(**layout)
    return panel
