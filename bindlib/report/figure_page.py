"""A figure's three files: its page, its numbers as CSV, and its views as JSON."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

from bindlib.figures.chart import Chart, Selectors, View
from bindlib.report.pages import write_csv, write_page, write_plotly
from bindlib.store.files import read_record, write_record


@dataclass(frozen=True)
class About:
    name: str
    title: str
    paper: str  # where the paper has this figure, or "" if it has none
    category: str
    command: str  # which rebuilds it
    caption: list[str]  # its paragraphs


@dataclass(frozen=True)
class Navigation:
    """The pages of a report, to which each of them links."""

    figures: dict[str, list[About]]  # by category
    scorecard: bool
    explorer: bool


class StoredView(TypedDict):
    """A `View` as JSON."""

    selectors: Selectors
    plot: dict[str, Any] | None  # plotly's `data` and `layout`
    text: dict[str, Any] | None  # `header` and `rows`
    notes: list[str]


def write_figure(folder: Path, about: About, chart: Chart) -> None:
    views = [_stored(view) for view in chart.views]
    write_record(folder / f"{about.name}.json", {"views": views})
    write_csv(folder / f"{about.name}.csv", chart.data)
    write_plotly(folder)
    write_figure_page(folder, about, views)


def read_views(folder: Path, name: str) -> list[StoredView]:
    return read_record(folder / f"{name}.json")["views"]


def write_figure_page(
    folder: Path, about: About, views: list[StoredView], navigation: Navigation | None = None
) -> None:
    page = folder / f"{about.name}.html"
    write_page(page, "figure.html", about=about, views=views, navigation=navigation)


def _stored(view: View) -> StoredView:
    return {
        "selectors": view.selectors,
        "plot": None if view.plot is None else json.loads(view.plot.to_json()),
        "text": None if view.text is None else asdict(view.text),
        "notes": list(view.notes),
    }
