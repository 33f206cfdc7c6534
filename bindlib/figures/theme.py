"""One look for every figure, and the traces that several figures share."""

from collections.abc import Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go
import polars as pl
from plotly.colors import hex_to_rgb, sample_colorscale
from plotly.subplots import make_subplots

# The paper's colours, in stacking order, and grey for no effect.
COLOURS = {
    "positional": "#1f3f8f",
    "lexical": "#3a9d5d",
    "reflexive": "#f08a24",
    "mixed": "#9cc7ea",
    "no effect": "#b8b8b8",
}
INK = "#222831"
WIDTH = 1100  # at which a figure is designed and exported; on a page it takes the width it is given

_AXIS = {
    "gridcolor": "#eceff3",
    "linecolor": "#9aa3ad",
    "zeroline": False,
    "automargin": True,
    "ticks": "outside",
}
TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "colorway": ["#1f3f8f", "#c2407a", "#2a9d8f", "#8a6d3b", "#7b5ea7", "#5c677d"],
        "xaxis": _AXIS | {"showgrid": False},
        "yaxis": _AXIS,
        "margin": {"l": 60, "r": 20, "t": 70, "b": 55},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top"},
        "annotationdefaults": {"showarrow": False},
        "hoverlabel": {"namelength": -1},
    }
)


def plain(text: object) -> str:
    """Users' words for a plotly label, where tags and `%{…}` would otherwise be read as markup."""
    return escape(str(text), quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def facets(titles: Sequence[str], columns: int = 3, panel_height: int = 300, **options: Any) -> go.Figure:
    """A themed grid with one panel per title. `at` places a trace; `options` go to `make_subplots`."""
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    height = rows * panel_height + 125
    spacing = {"vertical_spacing": 90 / (height - 125) if rows > 1 else 0, "horizontal_spacing": 0.07}
    figure = make_subplots(rows, columns, subplot_titles=[plain(title) for title in titles], **spacing | options)
    figure.update_annotations(font_size=13)
    return figure.update_layout(template=TEMPLATE, height=height, meta={"columns": columns})


def at(figure: go.Figure, panel: int) -> dict[str, int]:
    row, column = divmod(panel, figure.layout.meta["columns"])
    return {"row": row + 1, "col": column + 1}


def shades(count: int) -> list[str]:
    """Colours for an ordered series, such as positions."""
    return sample_colorscale("Viridis", [0.92 * index / max(count - 1, 1) for index in range(count)])


def translucent(colour: str, alpha: float = 0.18) -> str:
    channels = ",".join(map(str, hex_to_rgb(colour))) if colour.startswith("#") else colour[4:-1]
    return f"rgba({channels},{alpha})"


def hover(table: pl.DataFrame, count: str | None = "rows") -> list[str]:
    """Each estimate with its interval, and with the number of rows behind it if the table has that."""
    texts = []
    for row in table.iter_rows(named=True):
        text = "no data" if row["value"] is None else f"{row['value']:.3f}"
        text += " (no interval)" if row["low"] is None else f" [{row['low']:.3f}, {row['high']:.3f}]"
        texts.append(text + (f", {row[count]:,} {count}" if count in row else ""))
    return texts


def error_bars(table: pl.DataFrame) -> dict[str, Any]:
    above, below = table["high"] - table["value"], table["value"] - table["low"]
    return {"array": above.to_list(), "arrayminus": below.to_list(), "thickness": 1, "width": 2, "color": INK}


def add_line(figure: go.Figure, panel: int, table: pl.DataFrame, x: str, name: str, colour: str, **style: Any) -> None:
    """A line of estimates inside the band of their intervals. Each name enters the legend once."""
    name, known = plain(name), table.drop_nulls("low")
    band = go.Scatter(
        x=[*known[x], *known[x].reverse()],
        y=[*known["high"], *known["low"].reverse()],
        mode="lines",
        fill="toself",
        fillcolor=translucent(colour),
        line_width=0,
        hoverinfo="skip",
        legendgroup=name,
        showlegend=False,
    )
    line = go.Scatter(
        x=table[x].to_list(),
        y=table["value"].to_list(),
        name=name,
        mode="lines+markers",
        line={"color": colour, "width": 2} | style,
        marker_size=4,
        hovertext=hover(table),
        hoverinfo="x+text+name",
        legendgroup=name,
        showlegend=is_new(figure, name),
    )
    figure.add_traces([band, line], rows=at(figure, panel)["row"], cols=at(figure, panel)["col"])


def is_new(figure: go.Figure, name: str) -> bool:
    """Whether the legend still lacks this name."""
    return all(trace.name != name for trace in figure.data)
