"""What the first page says of each model: its set-up, its shares and fit, and the paper's claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from bindlib.analysis.claims import CLAIMS, Judgement, judge
from bindlib.analysis.criteria import counts_at_layer, jss
from bindlib.analysis.effects import possible_effects, share
from bindlib.analysis.intervals import Estimate
from bindlib.store.results import Result
from bindlib.store.verdicts import Localized, Verdict

# The experiments that patch unaltered prompts at ℓ. Of those that cover a condition, the first is shown.
_PLAIN = ("grid", "across_tasks", "across_models")


@dataclass(frozen=True)
class ConditionSummary:
    task: str
    t_entity: int
    n: int
    verdict: Verdict
    failure: str | None
    shares: dict[str, Estimate]
    fit: list[Estimate]  # the JSS of the mixture and of the uniform distribution, if it was fitted


@dataclass(frozen=True)
class ModelSummary:
    name: str
    localized: Localized
    conditions: list[ConditionSummary]
    judgements: dict[str, Judgement]


def summarize(current: Mapping[str, Sequence[Result]]) -> list[ModelSummary]:
    models: dict[str, list[Result]] = {}
    for results in current.values():
        for result in results:
            models.setdefault(result.model, []).append(result)
    return [
        ModelSummary(
            name,
            results[0].verdict.localized,
            _conditions(results),
            {key: judge(claim, name, current) for key, claim in CLAIMS.items()},
        )
        for name, results in models.items()
    ]


def _conditions(results: Sequence[Result]) -> list[ConditionSummary]:
    """A task and target that only other experiments ran is listed too, with the gate's verdict alone."""
    runs: dict[tuple[str, int, int], list[Result]] = {}
    for experiment in _PLAIN:
        for result in results:
            if result.experiment == experiment:
                runs.setdefault((result.task, result.design.t_entity, result.design.n_groups), []).append(result)
    listed = {condition[:2] for condition in runs}
    others = {(result.task, result.design.t_entity): result.verdict for result in results}
    summaries = [_measured(found) for found in runs.values()] + [
        ConditionSummary(*condition, verdict.n_groups, verdict, verdict.failure, {}, [])
        for condition, verdict in others.items()
        if condition not in listed
    ]
    return sorted(summaries, key=lambda summary: (summary.task, summary.t_entity, summary.n))


def _measured(results: Sequence[Result]) -> ConditionSummary:
    """Each figure's result holds only the tables that this figure needs."""
    first, n, shares, fit = results[0], results[0].design.n_groups, {}, []
    if counted := next((result for result in results if "effects_by_position" in result.tables), None):
        counts = counts_at_layer(counted)
        shares = {effect: share(counts, pl.col("effect") == effect) for effect in possible_effects(n)}
    if fitted := next((result for result in results if len(result.tables.get("mixture_scores", ()))), None):
        fit = [jss(fitted, variant) for variant in ("full", "uniform")]
    # The task table knows only the gate's verdict, and not that a run was left out for want of a layer.
    failure = None if counted or fitted else next((result.failure for result in results if result.failure), None)
    return ConditionSummary(first.task, first.design.t_entity, n, first.verdict, failure, shares, fit)
