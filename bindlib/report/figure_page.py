"""A figure's three files: its page, its numbers as CSV, and its views as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

from bindlib.figures.chart import Chart, Selectors
from bindlib.figures.finishing import finished
from bindlib.figures.layout import fitted
from bindlib.report.glossary import explained
from bindlib.report.pages import write_csv, write_page, write_plotly
from bindlib.store.files import read_record, write_record

_NARROWER = (680, 340)  # the widths, in pixels, for which a plot is laid out anew


@dataclass(frozen=True)
class About:
    name: str
    title: str
    paper: str  # where the paper has this figure, or "" if it has none
    category: str
    command: str  # which rebuilds it
    caption: list[str]  # its paragraphs
    experiment: str = ""  # whose settings decide what it covers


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
    settings: list[str]
    labels: Selectors
    models: list[str]


def write_figure(folder: Path, about: About, chart: Chart) -> None:
    views = stored_views(chart)
    write_record(folder / f"{about.name}.json", {"views": views})
    write_csv(folder / f"{about.name}.csv", chart.data)
    write_plotly(folder)
    write_figure_page(folder, about, views)


def read_views(folder: Path, name: str) -> list[StoredView]:
    return read_record(folder / f"{name}.json")["views"]


def write_figure_page(
    folder: Path,
    about: About,
    views: list[StoredView],
    navigation: Navigation | None = None,
    evidence: Sequence[dict[str, Any]] = (),
) -> None:
    """`evidence` is that of the claims which link to this page."""
    plots = [view["plot"] for view in views if view["plot"]]
    labels = [[plot["layout"], [trace.get("name") for trace in plot["data"]]] for plot in plots]
    words = explained(
        json.dumps([about.caption, labels, evidence, [view | {"plot": None} for view in views]], ensure_ascii=False)
    )
    values = {"about": about, "views": for_any_screen(views), "evidence": evidence, "words": words}
    write_page(folder / f"{about.name}.html", "figure.html", navigation=navigation, **values)


def for_any_screen(views: list[StoredView]) -> list[dict[str, Any]]:
    """Each with the layouts that replace its own on narrower screens."""
    return [
        {**view, "narrower": [fitted(view["plot"], width) for width in _NARROWER] if view["plot"] else []}
        for view in views
    ]


def stored_views(chart: Chart) -> list[StoredView]:
    plots = iter(finished([view.plot for view in chart.views if view.plot is not None]))
    return [
        {
            "selectors": view.selectors,
            "plot": None if view.plot is None else next(plots),
            "text": None if view.text is None else asdict(view.text),
            "notes": list(view.notes),
            "settings": list(view.settings),
            "labels": view.labels,
            "models": list(view.models),
        }
        for view in chart.views
    ]
