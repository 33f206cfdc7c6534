"""Fit a grid of panels to a width and a size of type: a screen, a phone, or a column of a paper.

Plotly wraps no text and moves no panel, so that is done here, on a plot's JSON. Lengths are in ems.
"""

import re
from collections.abc import Iterator
from copy import deepcopy
from html import unescape
from itertools import accumulate
from math import ceil, floor, log10
from typing import Any

from bindlib.figures.theme import FONT_SIZE, WIDTH

Plot = dict[str, Any]  # plotly's `data` and `layout`

_LETTER, _LINE = 0.52, 1.3  # the mean width of a letter, and the height of a line
_TICKS_BESIDE, _TICKS_BELOW, _COLOUR_BAR = 3.2, 2.2, 3.9  # without their titles
_LEGEND_KEY, _LEGEND_ROW = 45, 19  # in pixels, whatever the type
_LEAST_HEIGHT, _ASPECT = 8.5, 0.7  # of a panel
_LEAST_TICKS = 3  # on an axis of numbers


def suffix(panel: int) -> str:
    """By which plotly numbers a panel's axes."""
    return str(panel + 1) if panel else ""


def panels_of(plot: Plot) -> range:
    """Empty for a plot that `facets` did not make, such as a plugin's own."""
    meta = plot["layout"].get("meta")
    return range(len(meta["panels"]) if isinstance(meta, dict) and "panels" in meta else 0)


def title_of(part: dict[str, Any]) -> str:
    """Of an axis, a legend or a colour bar."""
    return _unwrapped(part.get("title", {}).get("text", ""))


def columns_at(plot: Plot, width: float, font: float, least_panel: float) -> int:
    """As many as fit and divide the plot's own number, so that each of its rows begins a line."""
    most = plot["layout"]["meta"]["columns"]
    counts = (count for count in range(most, 1, -1) if most % count == 0)
    return next((count for count in counts if width >= WIDTH or width / font / count >= least_panel), 1)


def fitted(plot: Plot, width: float = WIDTH, font: float = FONT_SIZE, least_panel: float = 23) -> dict[str, Any]:
    """The plot's layout at this width in pixels. Panels narrower than `least_panel` are stacked."""
    layout = deepcopy(plot["layout"])
    layout["font"] = layout.get("font", {}) | {"size": font}
    if not (panels := panels_of(plot)):
        return layout
    meta, ems, columns = layout["meta"], width / font, columns_at(plot, width, font, least_panel)
    xs, ys = ([layout[f"{letter}axis{suffix(panel)}"] for panel in panels] for letter in "xy")
    for panel in meta["unlabelled"]:
        ys[panel]["showticklabels"] = panel % columns == 0

    height = meta["height"] / FONT_SIZE
    height = max(_LEAST_HEIGHT, min(height, _ASPECT * ems / columns)) if width < WIDTH else height
    height = max(height, *(_wrap_names(y, 0.45 * ems) for y in ys))
    beside = [_TICKS_BESIDE * y.get("showticklabels", True) + _wrap_title(y, height + 2) for y in ys]
    left = max(beside[panel] + _longest(ys[panel].get("ticktext", [])) for panel in panels[::columns])
    bars = _show_colour_bars(layout, panels, columns)
    after = [_COLOUR_BAR + _wrap(bars[panel]["title"], height + 2) if panel in bars else 1.6 for panel in panels]
    right = max(after[columns - 1 :: columns], default=1.6)
    gap = max((after[panel - 1] + beside[panel] for panel in panels if panel % columns), default=0)
    inner = max(ems - left - right, 5 * columns + gap * (columns - 1))
    across = (inner - gap * (columns - 1)) / columns

    titles = [note for note in layout.get("annotations", []) if note.get("name") == "title"]
    above = 0.6 + max((_wrap(note, across + 3) for note in titles), default=0)
    under = [_slant_names(x, across) + _wrap_title(x, across + 3) for x in xs]
    *between, below = (max(under[first : first + columns]) for first in panels[::columns])
    tops = [0, *accumulate(height + space + 0.6 + above for space in between)]
    tall = tops[-1] + height
    for panel in panels:
        row, column = divmod(panel, columns)
        x, y = column * (across + gap) / inner, 1 - tops[row] / tall
        xs[panel]["domain"], ys[panel]["domain"] = [x, min(1, x + across / inner)], [max(0, y - height / tall), y]
        _choose_ticks(ys[panel], height / 2.5)
        if panel in bars:
            bars[panel] |= {"x": x + across / inner, "y": y, "len": height / tall, "thickness": 0.7 * font}
    for title in (axis["title"] for axis in (*xs, *ys, *bars.values()) if "title" in axis):
        title["font"] = {"size": font}
    top = _legend_height(plot, width, font) + above * font
    return layout | {
        "margin": {"l": left * font, "r": right * font, "t": top, "b": below * font},
        "legend": layout.get("legend", {}) | {"maxheight": 1},
        "height": round(top + (tall + below) * font),
    }


def _show_colour_bars(layout: dict[str, Any], panels: range, columns: int) -> dict[int, dict[str, Any]]:
    """A map has one, unless the next in its row has the same."""
    axes = {panel: axis for panel in panels if "colorbar" in (axis := layout.get(f"coloraxis{suffix(panel)}", {}))}
    titles = {panel: title_of(axis["colorbar"]) for panel, axis in axes.items()}
    for panel, axis in axes.items():
        axis["showscale"] = (panel + 1) % columns == 0 or titles.get(panel + 1) != titles[panel]
    return {panel: axis["colorbar"] for panel, axis in axes.items() if axis["showscale"]}


def _wrap_names(axis: dict[str, Any], room: float) -> float:
    """The height that the names on a y axis need."""
    names = axis["ticktext"] = [_wrapped(name, room) for name in axis.get("ticktext", [])]
    if not names:
        del axis["ticktext"]
    return len(names) * _LINE * max((name.count("<br>") + 1.1 for name in names), default=0)


def _slant_names(axis: dict[str, Any], across: float) -> float:
    """The height that the ticks of an x axis need. Names that fit neither whole nor wrapped are slanted, or thinned."""
    if not (names := list(map(_unwrapped, axis.get("ticktext", [])))):
        numbers = _choose_ticks(axis, across / 5)
        is_crowded = len(numbers) * (_longest(numbers) + 0.4) > across + 2
        axis["tickangle"] = -45 if is_crowded else 0
        return _TICKS_BELOW + (0.5 * _longest(numbers) if is_crowded else 0)
    wrapped = [_wrapped(name, slot := across / len(names) - 0.3) for name in names]
    if _longest(wrapped) <= slot:
        axis |= {"ticktext": wrapped, "tickangle": 0}
        return _TICKS_BELOW + _LINE * max(name.count("<br>") for name in wrapped)
    step = ceil(len(names) / across)  # upright, each takes one em
    axis |= {"tickvals": axis["tickvals"][::step], "ticktext": names[::step], "tickangle": -45 if slot > _LINE else -90}
    return _TICKS_BELOW + _longest(names) * (0.7 if slot > _LINE else 1)


def _choose_ticks(axis: dict[str, Any], wanted: float) -> list[str]:
    """The labels of an axis of numbers.

    Plotly divides the range by `nticks` and rounds that step up, which can leave a single tick. So this asks for more.
    """
    if "range" not in axis or "tickvals" in axis or "dtick" in axis:
        return []
    low, high = sorted(axis["range"])

    def drawn(count: int) -> list[str]:
        power = 10 ** floor(log10(rough := (high - low) / count))
        step = next(power * factor for factor in (2, 5, 10, 20) if power * factor > rough)
        return [f"{tick * step:g}" for tick in range(ceil(low / step), floor(high / step) + 1)]

    axis["nticks"] = next(count for count in range(max(2, int(wanted)), 1000) if len(drawn(count)) >= _LEAST_TICKS)
    return drawn(axis["nticks"])


def _legend_height(plot: Plot, width: float, font: float) -> float:
    """In pixels. Once it takes several rows, plotly may make every entry as wide as the widest."""
    names = [trace["name"] for trace in plot["data"] if trace.get("name") and trace.get("showlegend", True)]
    if not names or plot["layout"].get("showlegend") is False:
        return 0
    widths, room = [_LEGEND_KEY + font * _longest([name]) for name in names], width - 10
    rows = 1 if sum(widths) < room else ceil(len(names) / max(1, room // max(widths)))
    return 10 + max(_LEGEND_ROW, _LINE * font + 3) * (rows + ("title" in plot["layout"].get("legend", {})))


def _wrap_title(axis: dict[str, Any], room: float) -> float:
    return _wrap(axis["title"], room) + 0.4 if title_of(axis) else 0


def _wrap(label: dict[str, Any], room: float) -> float:
    """Its height."""
    label["text"] = _wrapped(label["text"], room)
    return _LINE * (label["text"].count("<br>") + 1)


def _wrapped(text: str, room: float) -> str:
    def lines(line: str, *words: str) -> Iterator[str]:
        for word in words:
            if _longest([f"{line} {word}"]) > room:
                yield line
                line = word
            else:
                line += f" {word}"
        yield line

    return "<br>".join(lines(*_unwrapped(text).split(" ")))


def _unwrapped(text: str) -> str:
    return text.replace("<br>", " ")


def _longest(texts: list[str]) -> float:
    lines = (unescape(re.sub("<.*?>", "", line)) for text in texts for line in text.split("<br>"))
    return _LETTER * max(map(len, lines), default=0)
