"""One look for every figure: its colours, its grid of panels and its ticks."""

from collections.abc import Sequence
from html import escape
from typing import Any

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
        "colorway": [COLOURS["positional"], MAGENTA, TEAL, "#8a6d3b", "#7b5ea7", SLATE],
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


def whole_ticks(indices: pl.Series) -> dict[str, list[int]]:
    """Plotly would put ticks between two groups, and past the last."""
    span = int(indices.to_numpy().max()) + 1
    step = next((step for step in (1, 2, 5) if span <= 10 * step), 10)
    return {"tickvals": list(range(0, span, step))}
