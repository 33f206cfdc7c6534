"""The report: a folder of pages that needs nothing outside it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bindlib.analysis.claims import CLAIMS
from bindlib.figures.theme import COLOURS
from bindlib.report.explorer_page import explorable, write_explorer
from bindlib.report.figure_page import About, Navigation, read_views, write_figure_page
from bindlib.report.pages import write_csv, write_page, write_plotly
from bindlib.report.summary import scorecard_table, summarize
from bindlib.store.files import write_atomically
from bindlib.store.results import Result


def write_report(folder: Path, figures: Path, abouts: Sequence[About], current: Mapping[str, Sequence[Result]]) -> None:
    """`current` holds the figures that are up to date. Whatever else lies in `figures` is stale."""
    built = {about.name: about for about in abouts if about.name in current}
    models, fitted = summarize(current), explorable(current.get("mixture_scores", ()))
    passed = any(result.failure is None and result.verdict.passed for found in current.values() for result in found)
    navigation = Navigation(_by_category(built.values()), scorecard=passed, explorer=bool(fitted))

    write_plotly(folder)
    for name, about in built.items():
        write_figure_page(folder, about, read_views(figures, name), navigation)
        write_atomically(folder / f"{name}.csv", (figures / f"{name}.csv").read_bytes())
    if fitted:
        write_explorer(folder, fitted, navigation)
    if passed:
        write_csv(folder / "scorecard.csv", scorecard_table(models))
    write_page(
        folder / "index.html",
        "index.html",
        navigation=navigation,
        passed=passed,
        models=models,
        claims=CLAIMS,
        colours=COLOURS,
        abouts={about.name: about for about in abouts},
        categories=_by_category(abouts),
        built=built,
    )


def _by_category(abouts: Iterable[About]) -> dict[str, list[About]]:
    categories: dict[str, list[About]] = {}
    for about in abouts:
        categories.setdefault(about.category, []).append(about)
    return categories
