"""Render a figure's stored views at the width and in the type of a printed page."""

import asyncio
import re
import shutil
from collections.abc import Sequence
from importlib.util import find_spec

from rich import box
from rich.console import Console
from rich.table import Table

from bindlib.errors import BindlibError
from bindlib.figures.finishing import reworded
from bindlib.figures.layout import Plot
from bindlib.figures.paging import paged
from bindlib.figures.theme import INK, plain
from bindlib.report.figure_page import StoredView

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_PIXELS, _POINTS, _DOTS = 96, 72, 300  # an inch holds: as a browser counts, as type is sized, and in a PNG
_TARGET = "t<sub>entity</sub>\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}\\1"
_PAGE = 6.5, 9  # inches of text on a page; a wider figure may be taller in proportion
_FIXED_FONT, _FIXED_LETTER, _LINE = "DejaVu Sans Mono, Menlo, Consolas, monospace", 0.61, 1.3  # the last two in ems


def render(views: Sequence[StoredView], image_format: str, inches: float, points: float) -> list[list[bytes]]:
    """The images of each view: one, or several if it is taller than a page."""
    width, font = round(inches * _PIXELS), points * _PIXELS / _POINTS
    size = width, _PIXELS * _PAGE[1] * max(1, inches / _PAGE[0]), font
    plots = [_for_print(view["plot"], *size) if view["plot"] else _as_plots(view, *size) for view in views]
    images = iter(asyncio.run(_render([part for parts in plots for part in parts], image_format, width)))
    return [[next(images) for _ in parts] for parts in plots]


async def _render(plots: list[Plot], image_format: str, width: int) -> list[bytes]:
    if find_spec("kaleido") is None:
        raise BindlibError("Images need kaleido. Install it with: pip install 'bindlib[images]'")
    if not (browser := next(filter(None, map(shutil.which, BROWSERS)), None)):
        raise BindlibError(f"Images need Chromium. Install it, so that one of {', '.join(BROWSERS)} is on PATH.")
    from kaleido import Kaleido

    async with Kaleido(path=browser, mathjax=False) as kaleido:
        options = {"format": image_format, "width": width, "scale": _DOTS / _PIXELS if image_format == "png" else 1}
        return [await kaleido.calc_fig(plot, options | {"height": plot["layout"].get("height", 450)}) for plot in plots]


def _for_print(plot: Plot, width: int, height: float, font: float) -> list[Plot]:
    plot = reworded(plot, lambda text: re.sub(r"t_entity(?: |<br>)(\d)", _TARGET, text))
    return paged(plot, width, height, font)


def _as_plots(view: StoredView, width: int, height: float, font: float) -> list[Plot]:
    """A view that has only a table, or only notes. Plotly wraps no text, so Rich lays it out in a fixed-width font."""
    columns = int(width / (_FIXED_LETTER * font)) - 2
    console = Console(width=columns, color_system=None, markup=False, emoji=False, legacy_windows=False)
    with console.capture() as capture:
        if text := view["text"]:
            table = Table(*text["header"], box=box.HORIZONTALS, show_lines=True, show_edge=False, pad_edge=False)
            for column in table.columns:
                column.overflow = "fold"
            for row in text["rows"]:
                table.add_row(*row)
        console.print(*([table] if text else view["notes"]))
    lines = [plain(line.rstrip()) or " " for line in capture.get().splitlines()]
    size = int(height / (_LINE * font)) - 2
    return [_of_lines(lines[first : first + size], font) for first in range(0, len(lines) or 1, size)]


def _of_lines(lines: list[str], font: float) -> Plot:
    place = {"xref": "paper", "yref": "paper", "x": 0, "y": 1, "align": "left", "showarrow": False}
    words = {"text": "<br>".join(lines), "font": {"family": _FIXED_FONT, "size": font, "color": INK}, **place}
    layout = {
        "height": round((len(lines) + 2) * _LINE * font),
        "margin": dict.fromkeys("lrtb", 2),
        "annotations": [words],
    }
    return {"data": [], "layout": layout | {"xaxis": {"visible": False}, "yaxis": {"visible": False}}}
