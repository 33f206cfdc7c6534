"""A figure's stored views as SVG or PDF, each labelled with what it shows."""

import asyncio
import re
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from bindlib.errors import BindlibError
from bindlib.figures.theme import INK, WIDTH, plain
from bindlib.report.figure_page import StoredView, read_views
from bindlib.store.files import write_atomically

SUFFIXES = (".svg", ".pdf")
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_FONT = {"family": "DejaVu Sans Mono, Menlo, Consolas, monospace", "size": 11, "color": INK}
_LINE_HEIGHT = 1.3 * 11  # plotly's line spacing
_COLUMNS = 155  # of that font, in the figure's width
_NO_VIEW = StoredView(selectors={}, plot=None, text=None, notes=["This figure applies to no condition."])
_NO_PLOT = {
    "xaxis": {"visible": False},
    "yaxis": {"visible": False},
    "height": 20,
    "margin": {"t": 0, "b": 0},
}


def write_image(figures: Path, name: str, destination: Path) -> None:
    """The first view that shows anything. If there are several, all go in `<destination>-views`."""
    suffix = destination.suffix
    if suffix not in SUFFIXES:
        raise BindlibError(f"Cannot write {destination}: an image's name must end in .svg or .pdf.")
    views = read_views(figures, name) or [_NO_VIEW]
    images = asyncio.run(_render([_with_words(view) for view in views], suffix[1:]))
    folder = destination.with_name(f"{destination.name}-views")
    if len(views) > 1:
        for number, (view, image) in enumerate(zip(views, images, strict=True), 1):
            choice = "_".join(f"{key}-{value}" for key, value in view["selectors"].items())
            safe = re.sub(r"[^A-Za-z0-9_.+-]+", "-", choice)[:200]
            write_atomically(folder / f"{number:03}_{safe}{suffix}", image)
    first = next((at for at, view in enumerate(views) if view["plot"] or view["text"]), 0)
    write_atomically(destination, images[first])


async def _render(plots: list[dict[str, Any]], image_format: str) -> list[bytes]:
    if find_spec("kaleido") is None:
        raise BindlibError("Images need kaleido. Install it with: pip install 'bindlib[images]'")
    if not (browser := next(filter(None, map(shutil.which, BROWSERS)), None)):
        raise BindlibError(f"Images need Chromium. Install it, so that one of {', '.join(BROWSERS)} is on PATH.")
    from kaleido import Kaleido

    async with Kaleido(path=browser, mathjax=False) as kaleido:
        options = {"format": image_format, "width": WIDTH}
        return [await kaleido.calc_fig(plot, options | {"height": plot["layout"]["height"]}) for plot in plots]


def _with_words(view: StoredView) -> dict[str, Any]:
    """The plot, with the view's table, selectors and notes in a wider bottom margin."""
    plot = view["plot"] or {"data": [], "layout": _NO_PLOT}
    layout, lines = plot["layout"], _lines(view)
    margin = layout.get("template", {}).get("layout", {}).get("margin", {}) | layout.get("margin", {})
    room = round((len(lines) + 3) * _LINE_HEIGHT)
    height = layout.get("height", 450) + room
    words = {
        "text": "<br>".join(plain(line) or " " for line in lines),
        "font": _FONT,
        "x": 0.02,
        "xanchor": "left",
        "y": (len(lines) + 1) * _LINE_HEIGHT / height,
        "yanchor": "top",
    }
    margin["b"] = margin.get("b", 80) + room
    return plot | {"layout": layout | {"title": words, "height": height, "margin": margin}}


def _lines(view: StoredView) -> list[str]:
    """Plotly wraps no text, so Rich lays it out in a fixed-width font."""
    console = Console(width=_COLUMNS, color_system=None, markup=False, emoji=False, legacy_windows=False)
    with console.capture() as capture:
        if text := view["text"]:
            table = Table(*text["header"], box=box.HORIZONTALS, show_lines=True, show_edge=False, pad_edge=False)
            for column in table.columns:
                column.overflow = "fold"
            for row in text["rows"]:
                table.add_row(*row)
            console.print(table, "")
        console.print(", ".join(f"{key} {value}" for key, value in view["selectors"].items()))
        console.print(*view["notes"])
    return [line.rstrip() for line in capture.get().splitlines()]
