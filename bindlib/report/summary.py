"""What the first page says of each model: its set-up, its shares and fit, and the paper's claims."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isnan
from typing import Any, NamedTuple

import polars as pl

from bindlib.analysis.checks import Check
from bindlib.analysis.claims import CLAIMS, Judgement, judge
from bindlib.analysis.criteria import counts_at_layer, jss, middle_groups
from bindlib.analysis.deciding import own_size
from bindlib.analysis.effects import possible_effects, share
from bindlib.analysis.intervals import Estimate
from bindlib.figures.labels import target_phrase
from bindlib.store.results import Result
from bindlib.store.setups import Setup
from bindlib.store.verdicts import Localized, Verdict

# The experiments that patch unaltered prompts at ℓ. Of those that cover a condition, the first is shown.
_PLAIN = ("grid", "across_tasks", "across_models")
_BUILT_IN = ("crossed", "paired", "absent")  # the designs whose originals are the task's own prompts
_SCORECARD = (
    dict.fromkeys(("model", "claim", "task"), pl.String)
    | dict.fromkeys(("t_entity", "n"), pl.Int64)
    | dict.fromkeys(("outcome", "check"), pl.String)
    | dict.fromkeys(("first", "second", "value", "low", "high", "above", "below"), pl.Float64)
    | dict.fromkeys(("reason", "combinations", "flips", "leans"), pl.String)
    | {"replicates_needed": pl.Int64, "chance": pl.Float64, "to_decide": pl.String}
)


class Accuracy(NamedTuple):
    value: float
    interval: Sequence[float] | None
    n: int  # at which it was measured


@dataclass(frozen=True)
class ConditionSummary:
    task: str
    t_entity: int
    n: int
    verdict: Verdict
    failure: str | None
    accuracy: Accuracy
    run: Result | None = None  # if it was patched at ℓ
    shares: dict[str, Estimate] = field(default_factory=dict)
    middle: dict[str, float] = field(default_factory=dict)  # the shares there
    ends: tuple[float, ...] = ()  # the positional share at the first and at the last group
    fit: Sequence[Estimate] = ()  # the JSS of the mixture and of the uniform distribution, if it was fitted

    @property
    def target(self) -> str:
        return target_phrase(self.t_entity, len(self.verdict.pools))

    @property
    def where_measured(self) -> str:
        """The words that follow its accuracy, if that was measured at another n."""
        return "" if self.accuracy.n == self.n else f" at the gate's n = {self.accuracy.n}"


@dataclass(frozen=True)
class ModelSummary:
    name: str
    setup: Setup
    localized: Localized
    conditions: list[ConditionSummary]
    judgements: dict[str, Judgement]

    @property
    def tally(self) -> Counter[str]:
        return Counter(judgement.outcome for judgement in self.judgements.values())

    @property
    def has_evidence(self) -> bool:
        return any(judgement.evidence for judgement in self.judgements.values())

    def where(self, condition: Mapping[str, Any]) -> str:
        """A claim's condition, in words."""
        judged = next(one for one in self.conditions if one.task == condition["task"])
        size = f", n = {condition['n']}" if "n" in condition else ""
        return f"{judged.task}, {target_phrase(condition['t_entity'], len(judged.verdict.pools))}{size}"


def summarize(current: Mapping[str, Sequence[Result]]) -> list[ModelSummary]:
    models: dict[str, list[Result]] = {}
    for results in current.values():
        for result in results:
            models.setdefault(result.model, []).append(result)
    return [
        ModelSummary(
            name,
            results[0].setup,
            results[0].verdict.localized,
            conditions_of(results),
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
                where["to_decide"] = " ".join(way.text for way in evidence.ways) or None
                unchecked = [{"outcome": evidence.outcome, "reason": evidence.reason}]
                rows += [where | row for row in list(map(_check_row, evidence.checks)) or unchecked]
    return pl.DataFrame(rows, _SCORECARD).fill_nan(None).with_columns(pl.col("reason").replace("", None))


def _check_row(check: Check) -> dict[str, object]:
    row = check.row() | {"leans": check.leaning if check.outcome == "undecided" else None}
    if size := own_size(check):
        row |= {"replicates_needed": size.replicates, "chance": round(size.chance, 2)}
    return row


def conditions_of(results: Sequence[Result]) -> list[ConditionSummary]:
    """A condition that only other experiments ran is listed too, without shares."""
    runs: dict[tuple[str, int, int], list[Result]] = {}
    for result in results:
        runs.setdefault((result.task, result.design.t_entity, result.design.n_groups), []).append(result)
    summaries = []
    for condition, found in runs.items():
        plain = [result for experiment in _PLAIN for result in found if result.experiment == experiment]
        verdict = (plain or found)[0].verdict
        summary = ConditionSummary(*condition, verdict, verdict.failure, _accuracy([*plain, *found]))
        summaries.append(_measured(summary, plain) if plain else summary)
    tasks = list(dict.fromkeys(result.task for result in results))
    return sorted(summaries, key=lambda summary: (tasks.index(summary.task), summary.t_entity, summary.n))


def _accuracy(results: Sequence[Result]) -> Accuracy:
    """The gate's. Where the gate judged at another n, that of a run's own originals, if they are unaltered."""
    verdict, n = results[0].verdict, results[0].design.n_groups
    for result in results:
        design = result.design
        is_altered = design.filler_tokens or design.pad_to or design.paraphrase or design.kind not in _BUILT_IN
        if verdict.n_groups != n and "effects_accuracy" in result.tables and not is_altered:
            value, low, high, *_ = map(float, share(result.tables["effects_accuracy"], pl.col("correct")))
            return Accuracy(value, None if isnan(low) else (low, high), n)
    return Accuracy(verdict.accuracy, verdict.accuracy_interval, verdict.n_groups)


def _measured(summary: ConditionSummary, results: Sequence[Result]) -> ConditionSummary:
    """Each figure's result holds only the tables that this figure needs."""
    n = summary.n
    counted = next((result for result in results if "effects_by_position" in result.tables), None)
    fitted = next((result for result in results if len(result.tables.get("mixture_scores", ()))), None)
    # The task table knows only the gate's verdict, and not that a run was left out for want of a layer.
    failure = None if counted or fitted else next((result.failure for result in results if result.failure), None)
    fit = [jss(fitted, variant) for variant in ("full", "uniform")] if fitted else []
    summary = replace(summary, failure=failure, run=fitted or counted, fit=fit)
    if not counted:
        return summary

    def share_at(groups: Iterable[int], effect: str) -> Estimate:
        return share(counts_at_layer(counted).filter(pl.col("i_p").is_in(list(groups))), pl.col("effect") == effect)

    middle = {effect: float(share_at(middle_groups(n), effect).value) for effect in possible_effects(n)}
    ends = tuple(float(share_at([end], "positional").value) for end in (0, n - 1))
    summary = replace(summary, shares={effect: share_at(range(n), effect) for effect in possible_effects(n)})
    return summary if isnan(sum([*ends, *middle.values()])) else replace(summary, middle=middle, ends=ends)
