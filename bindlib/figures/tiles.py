"""Plots made of tiles: each is a titled table of estimates that knows how to draw itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.intervals import MIN_REPLICATES, difference, estimates_in
from bindlib.figures import theme
from bindlib.figures.chart import Panel, condition_of
from bindlib.store.results import Result

AXES = {
    "i_p": "positional index i_P",
    "i_l": "lexical index i_L",
    "i_r": "reflexive index i_R",
    "i_query": "the original's query",
    "layer": "patched layer",
    "prediction": "predicted group",
    "candidate": "candidate's group",
}


@dataclass(frozen=True)
class Tile:
    title: str
    data: pl.DataFrame
    axes: tuple[str, str]  # the titles of x and y
    draw: Callable[[go.Figure, int], None]  # into the figure's panel of this number
    notes: Sequence[str] = ()


def tiled(tiles: Sequence[Tile], columns: int = 3, notes: Sequence[str] = ()) -> Panel:
    """A tile without data keeps its place, and says so."""
    notes = [*notes, *(note for tile in tiles for note in tile.notes)]
    filled = [tile.data.with_columns(panel=pl.lit(tile.title)) for tile in tiles if len(tile.data)]
    if not filled:
        return Panel(pl.DataFrame(), notes=[*dict.fromkeys(notes), "No row of the run fits this figure."])
    data = pl.concat(filled, how="diagonal_relaxed")
    if data["low"].has_nulls():
        notes.append(f"A value from fewer than {MIN_REPLICATES} replicates has no interval.")

    titles, height = [tile.title for tile in tiles], 420 if len(tiles) == 1 else 300
    figure = theme.facets(titles, columns, height, horizontal_spacing=0.11).update_annotations(yshift=4)
    for panel, tile in enumerate(tiles):
        place = theme.at(figure, panel)
        figure.update_xaxes(title={"text": tile.axes[0], "standoff": 6}, **place)
        figure.update_yaxes(title={"text": tile.axes[1], "standoff": 4}, **place)
        if len(tile.data):
            tile.draw(figure, panel)
        else:
            figure.add_scatter(x=[0], y=[0], text=["no rows"], mode="text", showlegend=False, **place)
            figure.update_xaxes(visible=False, **place).update_yaxes(visible=False, **place)
    figure.update_layout(barmode="stack", bargap=0.08, legend_traceorder="normal")
    return Panel(data, figure, notes=list(dict.fromkeys(notes)))


def named(results: Sequence[Result], template: str = "") -> list[tuple[str, Result]]:
    """Each result with a name of its own, from a template over its condition and `design`."""
    names = [template.format(**condition_of(result), design=result.design) for result in results]
    return [
        (f"{name} ({result.design.kind}, run {names[:at].count(name) + 1})".strip(), result)
        if names.count(name) > 1
        else (name, result)
        for at, (name, result) in enumerate(zip(names, results, strict=True))
    ]


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def symbol(index: str) -> str:
    """A mechanism's column as the paper writes it: i_P for `i_p`."""
    return f"i_{index[-1].upper()}"


def whole_ticks(indices: pl.Series) -> dict[str, list[int]]:
    """Plotly would put ticks between two groups, and past the last."""
    span = int(indices.to_numpy().max()) + 1
    step = next((step for step in (1, 2, 5) if span <= 10 * step), 10)
    return {"tickvals": list(range(0, span, step))}


def subtract(first: pl.DataFrame, second: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
    """The differences between the estimates of two independent runs, where both have one."""
    both = first.join(second, on=on, suffix="_second", maintain_order="left")
    gap = difference(estimates_in(both), estimates_in(both, "_second"))
    return both.select(*on, rows=pl.col("rows") + pl.col("rows_second")).with_columns(**gap.columns())


def lines(title: str, table: pl.DataFrame, x: str, series: str, colours: Mapping[Any, str], y: str) -> Tile:
    """A line inside its band for each value of the column `series`."""

    def draw(figure: go.Figure, panel: int) -> None:
        for name, colour in colours.items():
            if len(line := table.filter(pl.col(series) == name)):
                theme.add_line(figure, panel, line, x, str(name), colour)
        figure.update_xaxes(**whole_ticks(table[x]), **theme.at(figure, panel))

    return Tile(title, table, (AXES[x], y), draw)


def points(title: str, table: pl.DataFrame, x: str, axes: tuple[str, str], signed: bool = False) -> Tile:
    """Shares with error bars, by a column of names; or, if `signed`, differences around a line at zero."""

    def draw(figure: go.Figure, panel: int) -> None:
        place = theme.at(figure, panel)
        figure.add_scatter(
            x=[theme.plain(name) for name in table[x]],
            y=table["value"].to_list(),
            mode="markers",
            marker={"color": theme.INK, "size": 7},
            error_y=theme.error_bars(table),
            hovertext=theme.hover(table),
            hoverinfo="x+text",
            showlegend=False,
            **place,
        )
        around_zero = {"zeroline": True, "zerolinecolor": theme.INK, "rangemode": "tozero"}
        figure.update_xaxes(type="category", **place)
        figure.update_yaxes(around_zero if signed else {"range": [0, 1.04]}, **place)

    return Tile(title, table, axes, draw)


def heatmap(title: str, table: pl.DataFrame, x: str, y: str, n: int, signed: float | None = None) -> Tile:
    """Over two group indices: shares, or values between -`signed` and `signed`."""
    scale = {"colorscale": "Blues", "zmin": 0, "zmax": 1}
    if signed is not None:
        scale = {"colorscale": "RdBu_r", "zmin": -signed, "zmax": signed}

    def draw(figure: go.Figure, panel: int) -> None:
        place, groups = theme.at(figure, panel), pl.int_range(n, dtype=pl.Int32, eager=True)
        cells = groups.alias(y).to_frame().join(groups.alias(x).to_frame(), how="cross")
        cells = cells.join(table.with_columns(text=pl.Series(theme.hover(table))), on=[y, x], how="left")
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

    return Tile(title, table, (AXES[x], AXES[y]), draw)


def extent(*tables: pl.DataFrame) -> float:
    """The limit of a colour scale around zero that holds all the tables' values."""
    return max((abs(value) for table in tables for value in table["value"]), default=0) or 1.0
