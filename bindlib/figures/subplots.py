"""Plots made of subplots: each is a titled table of estimates that knows how to draw itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.intervals import MIN_REPLICATES
from bindlib.figures.chart import CONDITION, Panel
from bindlib.figures.labels import AXES
from bindlib.figures.layout import suffix
from bindlib.figures.theme import INK, SERIES_COLOURS, SLATE, at, facets, plain, whole_ticks
from bindlib.figures.traces import add_columns, add_line, add_points, legend_entry

Render = Callable[[go.Figure, int], None]  # into the figure's panel of this number
_LEVEL = {"dash": "dot", "width": 1, "color": SLATE}


@dataclass(frozen=True)
class Subplot:
    title: str
    data: pl.DataFrame
    axes: tuple[str, str]  # the titles of x and y
    render: Render
    notes: Sequence[str] = ()
    heading: str = ""  # over the panel, if that says more than its name in the CSV


def arranged(subplots: Sequence[Subplot], columns: int = 3, notes: Sequence[str] = ()) -> Panel:
    """A subplot without data keeps its place, and says so."""
    notes = [*notes, *(note for subplot in subplots for note in subplot.notes)]
    filled = [subplot.data.with_columns(panel=pl.lit(subplot.title)) for subplot in subplots if len(subplot.data)]
    if not filled:
        return Panel(pl.DataFrame(), notes=[*dict.fromkeys(notes), "No row of the run fits this figure."])
    data = pl.concat(filled, how="diagonal_relaxed")
    if data["low"].has_nulls():
        notes.append(f"A value from fewer than {MIN_REPLICATES} replicates has no interval.")

    titles = [subplot.heading or subplot.title for subplot in subplots]
    figure = facets(titles, columns, 340 if len(subplots) == 1 else 240)
    figure.layout.meta |= {"panels": [_condition_in(subplot.data) for subplot in subplots]}
    for panel, subplot in enumerate(subplots):
        place = at(figure, panel)
        figure.update_xaxes(title_text=subplot.axes[0], **place)
        figure.update_yaxes(title_text=subplot.axes[1], **place)
        if len(subplot.data):
            subplot.render(figure, panel)
        else:
            figure.add_scatter(x=[0], y=[0], text=["no rows"], mode="text", showlegend=False, **place)
            figure.update_xaxes(visible=False, **place).update_yaxes(visible=False, **place)
    figure.update_layout(barmode="stack", bargap=0.08, legend_traceorder="normal")
    return Panel(data, figure, notes=list(dict.fromkeys(notes)))


def _condition_in(data: pl.DataFrame) -> dict[str, str]:
    """Those parts of it that all the rows share."""
    columns = (data[name] for name in CONDITION if name in data.columns)
    return {column.name: str(column[0]) for column in columns if column.n_unique() == 1}


def laid_out(panel: Panel, **layout: Any) -> Panel:
    """The panel, with these settings in the layout of its plot if it has one."""
    if panel.plot is not None:
        panel.plot.update_layout(**layout)
    return panel


def overlaid(subplot: Subplot, add: Render) -> Subplot:
    """The subplot, with more drawn on top."""

    def render(figure: go.Figure, panel: int) -> None:
        subplot.render(figure, panel)
        add(figure, panel)

    return replace(subplot, render=render)


def with_levels(subplot: Subplot, levels: Mapping[float, str], **y_axis: Any) -> Subplot:
    """The subplot with a named, dotted line at each level."""

    def render(figure: go.Figure, panel: int) -> None:
        place = {"xref": f"x{suffix(panel)} domain", "yref": f"y{suffix(panel)}"}
        for level, name in levels.items():
            figure.add_shape(type="line", x0=0, x1=1, y0=level, y1=level, line=_LEVEL, **place)
            if name:  # beside the panel, where no line can cross it
                style = {"xanchor": "left", "yanchor": "middle", "textangle": -90, "font_color": SLATE}
                figure.add_annotation(text=name, x=1, y=level, **style, **place)
        figure.update_yaxes(**y_axis, **at(figure, panel))

    return overlaid(subplot, render)


def lines(
    title: str, table: pl.DataFrame, x: str, series: str, colours: Mapping[Any, str], y: str, main: str | None = None
) -> Subplot:
    """A line inside its band for each value of the column `series`, over a column of indices or of names.

    If one is the `main` line, it is drawn bold and on top, and the others are thin and have whiskers for a band.
    """
    is_named = table.schema.get(x) == pl.String

    def render(figure: go.Figure, panel: int) -> None:
        for name in sorted(colours, key=lambda name: name == main):
            style: dict[str, Any] = {} if main is None else {"band": name == main, "width": 3 if name == main else 1}
            if len(line := table.filter(pl.col(series) == name)):
                add_line(figure, panel, _as_text(line, x) if is_named else line, x, str(name), colours[name], **style)
        ticks = {"categoryarray": list(map(plain, dict.fromkeys(table[x])))} if is_named else whole_ticks(table[x])
        figure.update_xaxes(ticks, **at(figure, panel))

    return Subplot(title, table, (AXES.get(x, x), y), render)


def points(title: str, table: pl.DataFrame, x: str, axes: tuple[str, str], signed: bool = False) -> Subplot:
    """Shares with error bars, by a column of names; or, if `signed`, differences around a line at zero."""

    def render(figure: go.Figure, panel: int) -> None:
        place = at(figure, panel)
        add_points(figure, panel, table, table[x], color=INK, size=7)
        around_zero = {"zeroline": True, "zerolinecolor": INK, "rangemode": "tozero"}
        figure.update_xaxes(type="category", **place)
        figure.update_yaxes(around_zero if signed else {"range": [0, 1.04]}, **place)

    return Subplot(title, table, axes, render)


def grouped_bars(
    title: str, table: pl.DataFrame, x: str, series: str, colours: Mapping[str, str], axes: tuple[str, str]
) -> Subplot:
    """For each name in the column `x`, a bar per value of the column `series`."""

    def render(figure: go.Figure, panel: int) -> None:
        for name, colour in colours.items():
            if len(bars := table.filter(pl.col(series) == name)):
                style = {"marker_color": colour, "hoverinfo": "x+text+name", "offsetgroup": name}
                add_columns(figure, panel, bars, bars[x], **style, **legend_entry(figure, plain(name)))

    return Subplot(title, table, axes, render)


def bars(title: str, table: pl.DataFrame, x: str, series: str, y: str = "share") -> Subplot:
    """Estimates as bars, side by side for the values of the column `series`, in the theme's colours."""
    table = _as_text(table, x).cast({series: pl.String})
    axes = plain(x), plain(y)
    return _coloured_by_name(table[series], lambda colours: grouped_bars(title, table, x, series, colours, axes))


def curves(title: str, table: pl.DataFrame, x: str, series: str, y: str = "share", main: str | None = None) -> Subplot:
    """Estimates as a line for each value of the column `series`. The values of `x` are evenly spaced.

    The series `main` stands out, and alone has a band.
    """
    drawn = table.sort(x, maintain_order=True) if table.schema[x].is_numeric() else table
    drawn = drawn.with_columns(pl.col(series if x in AXES else [series, x]).cast(pl.String))
    names = sorted(drawn[series], key=lambda name: name != main)
    subplot = _coloured_by_name(names, lambda colours: lines(title, drawn, x, series, colours, plain(y), main))
    return replace(subplot, data=table, axes=(AXES.get(x, plain(x)), plain(y)))


def _coloured_by_name(names: Iterable[str], subplot: Callable[[dict[str, str]], Subplot]) -> Subplot:
    """A name keeps the colour that an earlier panel gave it, since the two share an entry in the legend."""
    escaped = {name: plain(name) for name in names}

    def render(figure: go.Figure, panel: int) -> None:
        drawn = (trace for trace in figure.data if trace.name)
        given = {trace.name: (trace.line if trace.type == "scatter" else trace.marker).color for trace in drawn}
        colours = colours_for([*given, *escaped.values()]) | given
        subplot({name: colours[text] for name, text in escaped.items()}).render(figure, panel)

    return replace(subplot({}), render=render)


def colours_for(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(names), cycle(SERIES_COLOURS), strict=False))


def _as_text(table: pl.DataFrame, *columns: str) -> pl.DataFrame:
    return table.with_columns(pl.Series(name, list(map(plain, table[name])), pl.String) for name in columns)
