"""Fit a grid of panels to a printed page: with lower panels, or else in several parts."""

import re
from collections.abc import Iterator
from math import ceil
from typing import Any

from bindlib.figures.layout import Plot, columns_at, fitted, panels_of, suffix

_LEAST_PANEL = 17  # ems of width
_HEIGHTS = (1, 0.9, 0.8, 0.7, 0.6)  # of a panel, as shares of its own
_NUMBERED = re.compile(r"([xy]|[xy]axis|coloraxis)(\d*)( domain)?")  # how plotly refers to a panel's axes
_REFERENCES = ("xaxis", "yaxis", "xref", "yref", "anchor", "coloraxis")


def paged(plot: Plot, width: float, height: float, font: float) -> list[Plot]:
    """The fewest parts, of whole rows, that each fit this size in pixels. A row that is too tall stands alone."""
    if not (panels := panels_of(plot)):
        return [plot | {"layout": fitted(plot, width, font)}]
    columns = columns_at(plot, width, font, _LEAST_PANEL)
    rows = ceil(len(panels) / columns)
    for count in range(1, rows + 1):
        size = ceil(rows / count) * columns
        parts = [_part_of(plot, panels[first : first + size]) for first in panels[::size]]
        for share in _HEIGHTS:
            pages = [_lowered(part, share, width, font) for part in parts]
            if all(page["layout"]["height"] <= height for page in pages):
                return pages
    return pages


def _lowered(plot: Plot, share: float, width: float, font: float) -> Plot:
    meta = plot["layout"]["meta"]
    layout = plot["layout"] | {"meta": meta | {"height": share * meta["height"]}}
    return plot | {"layout": fitted(plot | {"layout": layout}, width, font, _LEAST_PANEL)}


def _part_of(plot: Plot, panels: range) -> Plot:
    """A plot of some neighbouring panels, which are numbered anew."""

    def moved(name: Any) -> Any:
        """The new name of an axis, or None if its panel is left out."""
        if not (isinstance(name, str) and (found := _NUMBERED.fullmatch(name))):
            return name
        panel = int(found[2] or 1) - 1
        return f"{found[1]}{suffix(panel - panels.start)}{found[3] or ''}" if panel in panels else None

    def renumbered(item: dict[str, Any]) -> dict[str, Any]:
        changed = {key: moved(item[key]) for key in _REFERENCES if key in item}
        changed |= {"marker": renumbered(item["marker"])} if "marker" in item else {}
        return {key: value for key, value in (item | changed).items() if key != "matches"}

    def kept(items: list[dict[str, Any]], axis: str) -> list[dict[str, Any]]:
        return [renumbered(item) for item in items if moved(item.get(axis, "x"))]

    layout, meta = plot["layout"], plot["layout"]["meta"]
    part = {
        moved(key): renumbered(value) if _NUMBERED.fullmatch(key) else value
        for key, value in layout.items()
        if moved(key)
    }
    part |= {key: kept(layout.get(key, []), "xref") for key in ("annotations", "shapes")}
    unlabelled = [panel - panels.start for panel in meta["unlabelled"] if panel in panels]
    part["meta"] = meta | {"panels": meta["panels"][panels.start : panels.stop], "unlabelled": unlabelled}
    return {"data": list(_with_legend(kept(plot["data"], "xaxis"), plot["data"])), "layout": part}


def _with_legend(traces: list[dict[str, Any]], whole: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A series has its entry in the first panel that draws it, which may now be another."""
    missing = {trace.get("name") for trace in whole if trace.get("showlegend", True)} - {None}
    for trace in traces:
        yield trace | {"showlegend": trace.get("name") in missing}
        missing.discard(trace.get("name"))
