"""Give one quantity one scale, in all the panels and views of a figure, whichever series are hidden."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from bindlib.figures.layout import Plot, panels_of, suffix, title_of

_PADDING = 0.06  # of a range, at each end

Axis = dict[str, Any]


def fix_scales(plots: Sequence[Plot]) -> None:
    """Axes are of one quantity if they have one title. An axis of indices or names keeps to its own panel's."""
    alike: dict[tuple[str, str], list[tuple[Axis, list[float]]]] = defaultdict(list)
    for plot in plots:
        for letter, name, axis in _axes(plot):
            values = list(_values(plot, letter, name))
            if axis.get("type") == "category" or any(isinstance(value, str) for value in values):
                _fix_names(axis, axis.get("categoryarray") or list(dict.fromkeys(map(str, values))))
            elif values and "range" not in axis and axis.get("type") != "log":
                if "tickvals" in axis or "dtick" in axis:
                    _fix_indices(axis, values, _traces(plot, letter, name))
                else:
                    spanned = [*values, 0] if axis.get("rangemode") == "tozero" else values
                    alike[letter, title_of(axis)].append((axis, spanned))
    for axes in alike.values():
        low, high = (pick(pick(values) for _, values in axes) for pick in (min, max))
        padding = _PADDING * (high - low or 1)
        for axis, _ in axes:
            axis["range"] = [low - padding * (low != 0 or high == 0), high + padding]
    _fix_colours(plots)
    for plot in plots:
        _zoom_together(plot)


def _axes(plot: Plot) -> Iterator[tuple[str, str, Axis]]:
    for panel in panels_of(plot):
        for letter in "xy":
            if (axis := plot["layout"][f"{letter}axis{suffix(panel)}"]).get("visible", True):
                yield letter, letter + suffix(panel), axis


def _traces(plot: Plot, letter: str, name: str) -> list[dict[str, Any]]:
    return [trace for trace in plot["data"] if trace.get(f"{letter}axis", letter) == name and trace.get("visible", 1)]


def _values(plot: Plot, letter: str, name: str) -> Iterator[Any]:
    """All that is drawn along an axis: points, the ends of their whiskers, the feet of bars, and level lines."""
    for trace in _traces(plot, letter, name):
        points, errors = trace.get(letter, []), trace.get(f"error_{letter}", {})
        yield from (point for point in points if point is not None)
        for sign, key in ((1, "array"), (-1, "arrayminus")):
            yield from (point + sign * by for point, by in zip(points, errors.get(key, []), strict=False) if by)
        if trace["type"] == "bar" and letter == ("x" if trace.get("orientation") == "h" else "y"):
            yield 0
    if letter == "y":
        yield from (shape["y0"] for shape in plot["layout"].get("shapes", []) if shape.get("yref") == name)


def _fix_names(axis: Axis, names: list[str]) -> None:
    ends = [-0.5, len(names) - 0.5]
    axis |= {"type": "category", "categoryarray": names, "tickvals": names, "ticktext": names}
    axis["range"] = ends[::-1] if axis.pop("autorange", None) == "reversed" else ends


def _fix_indices(axis: Axis, values: list[float], traces: list[dict[str, Any]]) -> None:
    if all(trace["type"] != "heatmap" for trace in traces):  # a map cannot be hidden, and knows its cells' edges
        axis["range"] = [min(values) - 0.6, max(values) + 0.6]


def _fix_colours(plots: Sequence[Plot]) -> None:
    alike: dict[str, list[Axis]] = defaultdict(list)
    for plot in plots:
        for panel in panels_of(plot):
            if (
                "colorbar" in (axis := plot["layout"].get(f"coloraxis{suffix(panel)}", {}))
                and "dtick" not in axis["colorbar"]
            ):
                alike[title_of(axis["colorbar"])].append(axis)
    for axes in alike.values():
        ends = {"cmin": min(axis["cmin"] for axis in axes), "cmax": max(axis["cmax"] for axis in axes)}
        for axis in axes:
            axis |= ends


def _zoom_together(plot: Plot) -> None:
    first: dict[str, str] = {}
    for letter, name, axis in _axes(plot):
        kind = repr([letter, axis.get("categoryarray") or title_of(axis), axis.get("range"), axis.get("tickvals")])
        if first.setdefault(kind, name) != name:
            axis["matches"] = first[kind]
