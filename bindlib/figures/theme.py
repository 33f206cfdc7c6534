"""One look for every figure: its colours, its grid of panels and its ticks."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go
import polars as pl
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

# The paper's colours, in stacking order, and grey for no effect.
COLOURS = {
    "positional": "#1f3f8f",
    "lexical": "#3a9d5d",
    "reflexive": "#f08a24",
    "mixed": "#9cc7ea",
    "no effect": "#b8b8b8",
}
INK, SLATE, MAGENTA, TEAL = "#222831", "#5c677d", "#c2407a", "#2a9d8f"
WIDTH, FONT_SIZE = 1100, 13  # in pixels, on a wide screen

_FURTHER_COLOURS = ("#8a6d3b", "#7b5ea7", COLOURS["reflexive"], "#d4b400", SLATE, COLOURS["mixed"])
SERIES_COLOURS = (COLOURS["positional"], MAGENTA, TEAL, *_FURTHER_COLOURS)
_AXIS = {
    "gridcolor": "#eceff3",
    "linecolor": "#9aa3ad",
    "zeroline": False,
    "automargin": True,
    "ticks": "outside",
    "ticklen": 3,
    "title": {"standoff": 4},
}
_TEMPLATE = {
    "layout": {
        "font": {"family": "Helvetica, Arial, sans-serif", "size": FONT_SIZE, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "colorway": SERIES_COLOURS,
        "xaxis": _AXIS | {"showgrid": False},
        "yaxis": _AXIS,
        "legend": {"orientation": "h", "x": 0, "xref": "container", "y": 1, "yref": "container", "yanchor": "top"},
        "annotationdefaults": {"showarrow": False},
        "hoverlabel": {"namelength": -1},
    }
}


def plain(text: object) -> str:
    """Users' words for a plotly label, where tags and `%{…}` would otherwise be read as markup."""
    return escape(str(text), quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def facets(titles: Sequence[str], columns: int = 3, height: int = 230, unlabelled: Sequence[int] = ()) -> go.Figure:
    """A themed grid with one panel per title, which `layout.fitted` later lays out. `at` places a trace.

    An `unlabelled` panel has the rows of the one before it, and names them only where it begins a line.
    """
    columns = min(columns, len(titles))
    figure = make_subplots(-(-len(titles) // columns), columns, vertical_spacing=0, horizontal_spacing=0)
    places = [f"{panel + 1 if panel else ''} domain" for panel in range(len(titles))]
    headings = [
        {"name": "title", "text": plain(title), "x": 0.5, "y": 1, "yanchor": "bottom", "yshift": 2}
        | {"xref": f"x{place}", "yref": f"y{place}"}
        for title, place in zip(titles, places, strict=True)
    ]
    # Each of `panels` may come to hold its condition, so that a link can mark it.
    meta = {"columns": columns, "height": height, "unlabelled": list(unlabelled), "panels": [{} for _ in titles]}
    return figure.update_layout(template=_TEMPLATE, annotations=headings, meta=meta)


def at(figure: go.Figure, panel: int) -> dict[str, int]:
    row, column = divmod(panel, figure.layout.meta["columns"])
    return {"row": row + 1, "col": column + 1}


def shades(count: int) -> list[str]:
    """Colours for an ordered series, such as positions."""
    return sample_colorscale("Viridis", [0.92 * index / max(count - 1, 1) for index in range(count)])


def whole_ticks(indices: pl.Series) -> dict[str, list[int]]:
    """Plotly would put ticks between two groups, and past the last."""
    low, high = min(0, int(indices.to_numpy().min())), int(indices.to_numpy().max())
    span = high - low + 1
    step = next((step for step in (1, 2, 5) if span <= (10 if step < 2 else 8) * step), 10)
    return {"tickvals": [index for index in range(low, high + 1) if index % step == 0]}
