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
_SCORECARD = (
    dict.fromkeys(("model", "claim", "task"), pl.String)
    | dict.fromkeys(("t_entity", "n"), pl.Int64)
    | dict.fromkeys(("outcome", "check"), pl.String)
    | dict.fromkeys(("first", "second", "value", "low", "high", "above", "below"), pl.Float64)
    | dict.fromkeys(("reason", "combinations", "flips"), pl.String)
)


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


def scorecard_table(models: Sequence[ModelSummary]) -> pl.DataFrame:
    """A row for each check, and for each condition in which a claim could not be tested."""
    rows = []
    for model in models:
        for claim, judgement in model.judgements.items():
            for evidence in judgement.evidence:
                where: dict[str, object] = {"model": model.name, "claim": claim, **evidence.condition}
                where |= {"combinations": evidence.combinations or None, "flips": "; ".join(evidence.flips) or None}
                unchecked = [{"outcome": evidence.outcome, "reason": evidence.reason}]
                rows += [where | row for row in [check.row() for check in evidence.checks] or unchecked]
    return pl.DataFrame(rows, _SCORECARD).fill_nan(None)


def _conditions(results: Sequence[Result]) -> list[ConditionSummary]:
    """A condition that only other experiments ran is listed too, with the gate's verdict alone."""
    runs: dict[tuple[str, int, int], list[Result]] = {}
    for experiment in _PLAIN:
        for result in results:
            if result.experiment == experiment:
                runs.setdefault((result.task, result.design.t_entity, result.design.n_groups), []).append(result)
    listed = {_judged(found[0]) for found in runs.values()}
    others = {_judged(result): result.verdict for result in results}
    summaries = [_measured(found) for found in runs.values()] + [
        ConditionSummary(*condition, verdict, verdict.failure, {}, [])
        for condition, verdict in others.items()
        if condition not in listed
    ]
    return sorted(summaries, key=lambda summary: (summary.task, summary.t_entity, summary.n))


def _judged(result: Result) -> tuple[str, int, int]:
    return result.task, result.design.t_entity, result.verdict.n_groups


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
