"""What a build has found, in a few lines: each model's ℓ, accuracy and shares, and what was dropped."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bindlib.figures.chart import warnings_of
from bindlib.figures.labels import target_name
from bindlib.report.summary import ConditionSummary, conditions_of
from bindlib.report.typeset import number
from bindlib.rules.pages import results_of
from bindlib.store.files import read_record
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.progress import Progress
from bindlib.study.study import Study


def outcome(study: Study, figures: Sequence[str]) -> Iterator[str]:
    results = _results(study, figures)
    for model in dict.fromkeys(result.model for result in results):
        own = [result for result in results if result.model == model]
        found, conditions = own[0].verdict.localized, conditions_of(own)
        layer = "no layer ℓ" if found.layer is None else f"ℓ = {found.layer} of {found.n_layers} layers"
        yield f"{model} ({own[0].setup.name}): prompt style {found.style}, {layer}"
        # Runs at several n can share a verdict, whose warnings then follow the last of them.
        last = {_judged(condition): condition for condition in conditions if not condition.failure}
        for condition in conditions:
            yield from _lines(condition)
            if last.get(_judged(condition)) is condition:
                yield from (f"    Warning: {warning}" for warning in warnings_of(condition.verdict))
        said = {condition.failure for condition in conditions}
        yield from dict.fromkeys(
            f"  {one.experiment} on {one.task}, {target_name(one)}: dropped. {one.failure}"
            for one in own
            if one.failure and one.failure not in said
        )


def _results(study: Study, figures: Sequence[str]) -> list[Result]:
    """Of the runs that have been judged, with their counts of effects alone."""
    progress, needs = (
        Progress(study),
        [need for figure in figures for need in study.needs(figure) if need[0].run.conditions],
    )
    counted = {
        request for request, tables in needs if any(t.analysis == EFFECTS and progress.is_whole(t) for t in tables)
    }
    requests = [
        one
        for one in dict.fromkeys(request for request, _ in needs)
        if all(map(progress.is_judged, one.run.conditions))
    ]
    results = results_of([(request, [request.table(EFFECTS)] if request in counted else []) for request in requests])
    links = (
        read_record(one.run.link) if one.run.link.exists() and not progress.missing(one.run) else {} for one in requests
    )
    return [
        replace(result, failure=result.failure or link.get("failure"))
        for result, link in zip(results, links, strict=True)
    ]


def _judged(condition: ConditionSummary) -> tuple[str, int, int]:
    return condition.task, condition.t_entity, condition.verdict.n_groups


def _lines(condition: ConditionSummary) -> Iterator[str]:
    where = f"  {condition.task}, {condition.target}, n = {condition.n}"
    if condition.failure:
        yield f"{where}: dropped. {condition.failure}"
        return
    yield f"{where}: accuracy {number(condition.accuracy.value)}{condition.where_measured}"
    if condition.shares:
        yield "    " + ", ".join(f"{effect} {number(float(share.value))}" for effect, share in condition.shares.items())
