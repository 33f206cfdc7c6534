"""The report: a folder of pages that needs nothing outside it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bindlib.report.figure_page import About, read_views, write_figure_page
from bindlib.report.pages import write_page, write_plotly
from bindlib.store.files import write_atomically
from bindlib.store.results import Result


def write_report(
    folder: Path, figures: Path, abouts: Sequence[About], current: Mapping[str, Sequence[Result]]
) -> None:
    """`current` holds the figures that are up to date. Whatever else lies in `figures` is stale."""
    for pattern in ("*.html", "*.csv", "explorer/*.js"):
        for earlier in folder.glob(pattern):
            earlier.unlink()
    built = [about for about in abouts if about.name in current]
    links = _by_category(built)
    write_plotly(folder)
    for about in built:
        write_figure_page(folder, about, read_views(figures, about.name), links)
        write_atomically(folder / f"{about.name}.csv", (figures / f"{about.name}.csv").read_bytes())
    write_page(folder / "index.html", "index.html", links=links, categories=_by_category(abouts), built=built)


def _by_category(abouts: Sequence[About]) -> dict[str, list[About]]:
    categories: dict[str, list[About]] = {}
    for about in abouts:
        categories.setdefault(about.category, []).append(about)
    return categories
