"""Lines, bars and points of estimates, each with its interval and its text on hover."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import plotly.graph_objects as go
import polars as pl
from plotly.colors import hex_to_rgb

from bindlib.figures.theme import INK, at, plain


def hover(table: pl.DataFrame, count: str | None = "rows") -> list[str]:
    """Each estimate with its interval, and with the number of rows behind it if the table has that."""
    texts = []
    for row in table.iter_rows(named=True):
        text = "no data" if row["value"] is None else f"{row['value']:z.3f}"
        text += " (no interval)" if row["low"] is None else f" [{row['low']:z.3f}, {row['high']:z.3f}]"
        texts.append(text.replace("-", "−") + (f", {row[count]:,} {count}" if count and row.get(count) else ""))
    return texts


def in_words(table: pl.DataFrame, **which: object) -> str:
    """The estimate in the row that has these values, for a cell of a table. It is empty if there is none."""
    return "".join(hover(table.filter(**which), None))


def error_bars(table: pl.DataFrame) -> dict[str, Any]:
    """Plotly draws a missing interval as one of no width, so a trace without any gets no whiskers at all."""
    above, below = table["high"] - table["value"], table["value"] - table["low"]
    style = {"thickness": 1, "width": 2, "color": INK, "visible": above.is_not_null().any()}
    return {"array": above.to_list(), "arrayminus": below.to_list(), **style}


def legend_entry(figure: go.Figure, name: str) -> dict[str, Any]:
    """For a trace that is about to be added: all of one name share one entry."""
    return {"name": name, "legendgroup": name, "showlegend": all(trace.name != name for trace in figure.data)}


def add_line(
    figure: go.Figure, panel: int, table: pl.DataFrame, x: str, name: str, colour: str, band: bool = True, **style: Any
) -> None:
    """A line of estimates inside the band of their intervals. Each name enters the legend once.

    The band breaks where an interval is missing. A point that it does not join to a neighbour gets whiskers instead.
    """
    name, is_known = plain(name), pl.col("low").is_not_null()
    table = table.with_columns(_part=is_known.rle_id())
    table = table.with_columns(_banded=is_known & (pl.len().over("_part") > 1) & band)
    parts = table.filter("_banded").partition_by("_part")
    area = go.Scatter(
        x=[place for part in parts for place in (*part[x], *part[x].reverse(), None)],
        y=[end for part in parts for end in (*part["high"], *part["low"].reverse(), None)],
        mode="lines",
        fill="toself",
        fillcolor=_translucent(colour),
        line_width=0,
        hoverinfo="skip",
        legendgroup=name,
        showlegend=False,
    )
    whiskers = error_bars(table.with_columns(pl.when(~pl.col("_banded")).then(pl.col("low", "high")).name.keep()))
    line = go.Scatter(
        x=table[x].to_list(),
        y=table["value"].to_list(),
        mode="lines+markers",
        line={"color": colour, "width": 2} | style,
        marker_size=5,
        error_y=whiskers | {"color": colour},
        hovertext=hover(table),
        hoverinfo="x+text+name",
        **legend_entry(figure, name),
    )
    figure.add_traces([area, line], rows=at(figure, panel)["row"], cols=at(figure, panel)["col"])


def add_points(figure: go.Figure, panel: int, table: pl.DataFrame, names: Iterable[str], **marker: Any) -> None:
    figure.add_scatter(
        x=[plain(name) for name in names],
        y=table["value"].to_list(),
        mode="markers",
        marker=marker,
        error_y=error_bars(table),
        hovertext=hover(table),
        hoverinfo="x+text",
        showlegend=False,
        **at(figure, panel),
    )


def add_columns(figure: go.Figure, panel: int, table: pl.DataFrame, names: Iterable[str], **style: Any) -> None:
    """Upright bars."""
    heights = table["value"].to_list()
    figure.add_bar(
        x=list(names), y=heights, error_y=error_bars(table), hovertext=hover(table), **style, **at(figure, panel)
    )


def add_bars(
    figure: go.Figure, panel: int, table: pl.DataFrame, y: str, kinds: Sequence[str], colours: Mapping[str, str]
) -> None:
    """Horizontal bars of estimates, from the top down. Each has the colour of its kind, which the legend names."""
    for (kind,), rows in table.with_columns(_kind=pl.Series(kinds)).group_by("_kind", maintain_order=True):
        bars = go.Bar(
            x=rows["value"].to_list(),
            y=rows[y].to_list(),
            orientation="h",
            offsetgroup="all",
            marker_color=colours[kind],
            error_x=error_bars(rows),
            hovertext=hover(rows),
            hoverinfo="y+text",
            legendrank=list(colours).index(kind),
            **legend_entry(figure, kind),
        )
        figure.add_trace(bars, **at(figure, panel))
    figure.update_yaxes(categoryarray=table[y].to_list(), **at(figure, panel))
    figure.update_xaxes(showgrid=True, zeroline=True, zerolinecolor=INK, zerolinewidth=1, **at(figure, panel))
    figure.update_yaxes(autorange="reversed", showgrid=False, tickcolor="white", **at(figure, panel))


def _translucent(colour: str) -> str:
    channels = ",".join(map(str, hex_to_rgb(colour))) if colour.startswith("#") else colour[4:-1]
    return f"rgba({channels},0.18)"
