"""What a figure function returns: its views, and the numbers plotted in them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.effects import tokens_name
from bindlib.figures.labels import target_name
from bindlib.store.results import Result
from bindlib.store.verdicts import LOW_ACCURACY, Verdict

Selectors = dict[str, str]
CONDITION = ("model", "task", "t_entity", "n")


@dataclass(frozen=True)
class Text:
    """A table of words, such as prompts. A page shows every cell as plain text."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Panel:
    """What a figure draws for one group of results."""

    data: pl.DataFrame  # the plotted numbers
    plot: go.Figure | None = None
    text: Text | None = None
    notes: Sequence[str] = ()
    selectors: Selectors | None = None  # further ones, such as a layer, if a group has several panels


@dataclass(frozen=True)
class View:
    """What a page shows for one choice of its selectors."""

    selectors: Selectors
    plot: go.Figure | None
    text: Text | None
    notes: Sequence[str]  # the prompt style, ℓ, warnings, and why a panel is missing
    settings: Sequence[str] = ()  # all that changes its numbers
    labels: Selectors = field(default_factory=dict)  # how its selectors' values read, where not as they are
    models: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    views: Sequence[View]
    data: pl.DataFrame


def condition_of(result: Result) -> dict[str, str | int]:
    design = result.design
    return {"model": result.model, "task": result.task, "t_entity": design.t_entity, "n": design.n_groups}


def labelled(result: Result, table: pl.DataFrame) -> pl.DataFrame:
    """The table with its result's condition in the first columns."""
    labels = (pl.lit(value).alias(name) for name, value in condition_of(result).items())
    return table.select(*labels, pl.exclude(list(condition_of(result))))


def with_undrawn(panel: Panel, tables: Mapping[str, pl.DataFrame]) -> Panel:
    """With further tables in its CSV, each under its name in the column `panel`."""
    further = (table.with_columns(panel=pl.lit(name)) for name, table in tables.items())
    return replace(panel, data=pl.concat([panel.data, *further], how="diagonal_relaxed"))


def named(results: Sequence[Result], template: str = "") -> list[tuple[str, Result]]:
    """Each result with a name of its own, from a template over its condition and `design`."""
    names = [template.format(**condition_of(result), design=result.design) for result in results]
    return [
        (f"{name} ({result.design.kind}, run {names[:at].count(name) + 1})".strip(), result)
        if names.count(name) > 1
        else (name, result)
        for at, (name, result) in enumerate(zip(names, results, strict=True))
    ]


def chart(
    results: Iterable[Result],
    render: Callable[[Sequence[Result]], Panel | Sequence[Panel]],
    by: Sequence[str] = CONDITION,
) -> Chart:
    """Group results by the selectors `by`, and draw those of each group that ran.

    A condition that did not run leaves a note in its place.
    """
    groups: dict[tuple[str, ...], list[Result]] = {}
    for result in results:
        groups.setdefault(tuple(str(condition_of(result)[name]) for name in by), []).append(result)
    views, data = [], []
    for values, group in groups.items():
        selectors, notes = dict(zip(by, values, strict=True)), notes_on(group)
        ran = [result for result in group if result.failure is None]
        for panel in _listed(render(ran)) if ran else []:
            views.append(View(selectors | (panel.selectors or {}), panel.plot, panel.text, [*notes, *panel.notes]))
            data.append(panel.data)
        if not ran:
            views.append(View(selectors, None, None, notes))
    return Chart(views, pl.concat(data, how="diagonal_relaxed") if data else pl.DataFrame())


def chart_each(results: Iterable[Result], render: Callable[[Result], Panel | Sequence[Panel]]) -> Chart:
    """For a figure of one run. If a condition has several, a selector and a column `run` tell them apart."""

    def marked(panel: Panel, name: str) -> Panel:
        data = panel.data.with_columns(run=pl.lit(name)) if len(panel.data) else panel.data
        return replace(panel, data=data, selectors={"run": name} | (panel.selectors or {}))

    def render_group(group: Sequence[Result]) -> list[Panel]:
        drawn = [(name, panel) for name, result in named(group) for panel in _listed(render(result))]
        return [marked(panel, name.strip("()")) if name else panel for name, panel in drawn]

    return chart(results, render_group)


def _listed(drawn: Panel | Sequence[Panel]) -> Sequence[Panel]:
    return [drawn] if isinstance(drawn, Panel) else drawn


def notes_on(group: Sequence[Result]) -> list[str]:
    settings, problems = [], []
    for result in group:
        found = result.verdict.localized
        layer = "no layer ℓ" if found.layer is None else f"ℓ = {found.layer}"
        is_moved = any(other.model == result.model and other.verdict.layer != found.layer for other in group)
        if found.layer_is_set:
            layer += " (set)"
        if is_moved:
            layer += " except as said below"
        settings.append(f"{result.model}: prompt style {found.style}, {layer}.")
        where = f"{result.model}, {result.task}, {target_name(result)}"
        sentences = [f"not shown. {result.failure}"] if result.failure else warnings_of(result.verdict)
        problems += [f"{where}: {sentence}" for sentence in sentences]
    return list(dict.fromkeys(settings + _differing_tokens(group) + problems))


def _differing_tokens(group: Sequence[Result]) -> list[str]:
    places: dict[str, list[str]] = {}
    for result in group:
        if result.offsets and not result.failure:
            where = f"{result.model}, {result.task}, {target_name(result)}, n = {result.design.n_groups}"
            places.setdefault(tokens_name(result.offsets), []).append(where)
    if len(places) < 2:
        return []
    listed = " ".join(f"{tokens.capitalize()}: {'; '.join(dict.fromkeys(runs))}." for tokens, runs in places.items())
    return [f"These runs patch different tokens, so a difference between them may come from that. {listed}"]


def warnings_of(verdict: Verdict) -> list[str]:
    """A figure may show the accuracy on its own prompts too, so the gate's is named as such."""
    return [f"on the gate's prompts, {text}" if text.startswith(LOW_ACCURACY) else text for text in verdict.warnings]
