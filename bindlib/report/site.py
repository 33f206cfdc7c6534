"""The report: a folder of pages that needs nothing outside it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bindlib.analysis.checks import Wanted
from bindlib.analysis.claims import CLAIMS
from bindlib.figures.theme import COLOURS
from bindlib.report.explorer_page import explorable, write_explorer
from bindlib.report.figure_page import About, Navigation, for_any_screen, read_views, write_figure_page
from bindlib.report.glossary import explained
from bindlib.report.pages import write_csv, write_page, write_plotly
from bindlib.report.prose import finding, headline, methods
from bindlib.report.remedies import remedies
from bindlib.report.summary import ModelSummary, scorecard_table, summarize
from bindlib.report.summary_tables import write_for_a_paper
from bindlib.report.typeset import estimate
from bindlib.store.files import write_atomically
from bindlib.store.results import Result

_LEAD = "effects_by_position"  # the figure on the first page
_SIDE_BY_SIDE = ("across_models", "compare")  # to which it points, since it shows one model at a time
_WORDS = explained("ℓ i_P t_entity middle replicate JSS")


def write_report(
    folder: Path,
    figures: Path,
    abouts: Sequence[About],
    current: Mapping[str, Sequence[Result]],
    config_for: Callable[[Mapping[str, Sequence[Wanted]], Sequence[str]], str],
) -> None:
    """`current` holds the figures that are up to date. Whatever else lies in `figures` is stale.

    `config_for` gives the change to the study's config that makes some labelled runs, for some figures.
    """
    named = {about.name: about for about in abouts}
    built = {name: about for name, about in named.items() if name in current}
    models, fitted = summarize(current), explorable(current.get("mixture_scores", ()))
    passed = any(result.failure is None and result.verdict.passed for found in current.values() for result in found)
    navigation = Navigation(_by_category(built.values()), scorecard=passed, explorer=bool(fitted))

    write_plotly(folder)
    for name, about in built.items():
        write_figure_page(folder, about, read_views(figures, name), navigation, _evidence(name, models))
        write_atomically(folder / f"{name}.csv", (figures / f"{name}.csv").read_bytes())
    if fitted:
        write_explorer(folder, fitted, navigation)
    if passed:
        write_csv(folder / "scorecard.csv", scorecard_table(models))
        write_for_a_paper(folder, models)
    findings = [finding(model, condition) for model in models if (condition := headline(model))]
    lead = read_views(figures, _LEAD) if findings and _LEAD in built else []
    write_page(
        folder / "index.html",
        "index.html",
        navigation=navigation,
        passed=passed,
        models=models,
        findings=findings,
        views=for_any_screen(lead),
        methods=methods(models) if passed else "",
        words=_WORDS,
        claims=CLAIMS,
        judged=[key for key in CLAIMS if any(model.judgements[key].outcomes for model in models)],
        remedies={model.name: remedies(model, named, current) for model in models},
        config_for=config_for,
        glosses={key: _gloss(key, models) for key in CLAIMS},
        comparisons=[named[name] for name in _SIDE_BY_SIDE if name in named] if len(findings) > 1 else [],
        colours=COLOURS,
        abouts=named,
        categories=_by_category(abouts),
        built=built,
    )


def _gloss(claim: str, models: Sequence[ModelSummary]) -> str:
    """Of the words in a claim's checks that the first page's glossary leaves out."""
    checks = (check for model in models for found in model.judgements[claim].evidence for check in found.checks)
    words = explained(" ".join(check.what for check in checks))
    return " ".join(meaning for word, meaning in words.items() if word not in _WORDS)


def _evidence(figure: str, models: Sequence[ModelSummary]) -> list[dict[str, Any]]:
    return [
        {
            "condition": {"claim": key, "model": model.name} | {name: str(at) for name, at in found.condition.items()},
            "heading": f"{CLAIMS[key].statement}: {found.outcome} for {model.name}, {model.where(found.condition)}.",
            "checks": [
                f"{check.what}: {estimate(*map(float, check.estimate), digits=3)}, needed {check.needed}. "
                f"{check.reason}".strip()
                for check in found.checks
            ]
            or [found.reason],
        }
        for model in models
        for key, judgement in model.judgements.items()
        for found in judgement.evidence
        if found.figure == figure
    ]


def _by_category(abouts: Iterable[About]) -> dict[str, list[About]]:
    categories: dict[str, list[About]] = {}
    for about in abouts:
        categories.setdefault(about.category, []).append(about)
    return categories
