"""The paper's claims, and whether each holds for a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf
from typing import Literal

from bindlib.analysis import criteria, robustness
from bindlib.analysis.checks import Check, Outcome, UntestableError, Way, combine
from bindlib.analysis.deciding import ways_to_decide
from bindlib.store.results import Result


@dataclass(frozen=True)
class Claim:
    statement: str
    figures: tuple[str, ...]  # of those that cover a condition, the first gives the evidence
    checks: Callable[[Sequence[Result]], list[Check]]  # one that names no `runs` rests on the first
    targets: tuple[Literal["first", "last"], ...] = ()  # if it is not about every target
    across_n: bool = False  # its checks take the runs at all n together
    paper: str = ""  # the paper's value, if its text or tables give one
    varied: str = ""  # its name in the tables of `robustness`, if that varies it
    rests_on_patches: bool = True


_POSITIONS = ("effects_by_position", "across_tasks", "across_models")
_MIXTURE = ("mixture_scores",)
_MUSIC = "(gemma-2-2b-it, music)"

CLAIMS = {
    "u_shape": Claim(
        "The positional share is U-shaped",
        _POSITIONS,
        criteria.at_layer(robustness.VARIED["u_shape"]),
        varied="u_shape",
        paper="0.20 in the middle (gemma-2-2b-it, a task with three roles)",
    ),
    "mixed": Claim("Mixed answers lie near i_P", ("positional_confusion",), criteria.mixed_is_near),
    "reflexive_leads": Claim(
        "Reflexive leads at the first target",
        _POSITIONS,
        criteria.at_layer(robustness.VARIED["reflexive_leads"]),
        ("first",),
        varied="reflexive_leads",
    ),
    "lexical_leads": Claim(
        "Lexical leads at the last target",
        _POSITIONS,
        criteria.at_layer(robustness.VARIED["lexical_leads"]),
        ("last",),
        varied="lexical_leads",
    ),
    "pointer": Claim("The reflexive signal is a pointer", ("reflexive_pointer",), criteria.is_pointer),
    "prevailing_view": Claim(
        "The mixture beats the prevailing view",
        _MIXTURE,
        criteria.beats_prevailing_view,
        paper=f"JSS 0.95 against 0.44 {_MUSIC}",
    ),
    "one_hot": Claim(
        "The mixture beats a one-hot position",
        _MIXTURE,
        criteria.beats_one_hot,
        paper=f"JSS 0.95 against 0.85 {_MUSIC}",
    ),
    "reflexive_term": Claim(
        "The reflexive term matters more at the first target",
        _MIXTURE,
        partial(criteria.term_matters_more, "reflexive", "lexical"),
        ("first",),
        paper=f"JSS 0.94 without lexical, 0.69 without reflexive {_MUSIC}",
    ),
    "lexical_term": Claim(
        "The lexical term matters more at the last target",
        _MIXTURE,
        partial(criteria.term_matters_more, "lexical", "reflexive"),
        ("last",),
        paper=f"JSS 0.92 without reflexive, 0.75 without lexical {_MUSIC}",
    ),
    "agreement": Claim("Mechanisms that agree win", ("agreement",), criteria.agreement_wins, ("first", "last")),
    "group_count": Claim("The middle weakens with n", ("group_count",), criteria.weakens_with_n, across_n=True),
    "length": Claim("Length alone does not weaken it", ("length_control",), criteria.is_not_length, across_n=True),
    "fillers": Claim(
        "Fillers weaken the lexical mechanism",
        ("filler_padding",),
        criteria.fillers_weaken_lexical,
        ("last",),
    ),
    "probes": Claim(
        "Middle positions are harder to probe",
        ("position_probes",),
        criteria.middle_is_harder,
        across_n=True,
        rests_on_patches=False,
    ),
    "phrasing": Claim("Phrasing does not matter", ("paraphrases",), criteria.phrasing_is_idle),
}


@dataclass(frozen=True)
class Evidence:
    """A claim's checks in one condition, or why there are none."""

    figure: str
    condition: dict[str, str | int]
    checks: Sequence[Check] = ()
    reason: str = ""
    remedy: str = ""  # the settings with which it might be judged, if it was not
    combinations: str = ""  # how it comes out under all the analyst's choices, if they were tried
    flips: Sequence[str] = ()  # those that change its outcome

    @property
    def outcome(self) -> Outcome:
        return combine(check.outcome for check in self.checks)

    @cached_property
    def ways(self) -> list[Way]:
        """To decide it, if it is undecided."""
        return ways_to_decide(self.checks) if self.outcome == "undecided" else []


@dataclass(frozen=True)
class Judgement:
    """A claim's evidence for one model."""

    evidence: Sequence[Evidence]

    @property
    def outcome(self) -> Outcome:
        return combine(self.outcomes)

    @property
    def outcomes(self) -> list[Outcome]:
        """Of the conditions that were judged."""
        return [evidence.outcome for evidence in self.evidence if evidence.outcome != "not run"]

    @property
    def flips(self) -> list[str]:
        return list(dict.fromkeys(choice for evidence in self.evidence for choice in evidence.flips))

    @property
    def weakest(self) -> Check:
        """The check that decides the outcome, or that holds by the least."""
        checks = (check for evidence in self.evidence if evidence.outcome == self.outcome for check in evidence.checks)
        return min((check for check in checks if check.outcome == self.outcome), key=lambda check: check.slack)

    @property
    def to_decide(self) -> list[Evidence]:
        """If it is undecided: the condition that would fail it soonest, or else every open one, the hardest first."""
        if self.outcome != "undecided":
            return []
        undecided = sorted((evidence for evidence in self.evidence if evidence.ways), key=_replicates_needed)
        return [evidence for evidence in undecided if evidence.ways[0].outcome == "fails"][:1] or undecided[::-1]


def _replicates_needed(evidence: Evidence) -> float:
    return max((run.replicates for run in evidence.ways[0].runs), default=inf)


def judge(claim: Claim, model: str, current: Mapping[str, Sequence[Result]]) -> Judgement:
    """`current` gives the results of each figure that is up to date."""
    found: dict[tuple, Evidence] = {}
    for figure in claim.figures:
        conditions: dict[tuple, list[Result]] = {}
        for result in current.get(figure, ()):
            if result.model == model and concerns(claim, result):
                conditions.setdefault(tuple(_condition(claim, result).values()), []).append(result)
        for condition, results in conditions.items():
            if condition not in found:
                found[condition] = _examine(claim, figure, results)
    varied = [result for result in current.get("robustness", ()) if result.model == model and result.tables]
    return Judgement([_with_flips(claim, evidence, varied) for evidence in found.values()])


def _with_flips(claim: Claim, evidence: Evidence, varied: Sequence[Result]) -> Evidence:
    tables = [result.tables["robustness"] for result in varied if _condition(claim, result) == evidence.condition]
    if not (claim.varied and evidence.checks and tables):
        return evidence
    flips = (choice for table in tables for choice in robustness.flips(table, claim.varied, evidence.outcome))
    tallies = "; ".join(robustness.tally(table, claim.varied) for table in tables)
    return replace(evidence, combinations=tallies, flips=list(dict.fromkeys(flips)))


def concerns(claim: Claim, result: Result) -> bool:
    t_entity = {"first": 1, "last": result.n_roles}
    return not claim.targets or any(result.design.t_entity == t_entity[target] for target in claim.targets)


def _condition(claim: Claim, result: Result) -> dict[str, str | int]:
    size = {} if claim.across_n else {"n": result.design.n_groups}
    return {"task": result.task, "t_entity": result.design.t_entity, **size}


def _examine(claim: Claim, figure: str, results: Sequence[Result]) -> Evidence:
    evidence = partial(Evidence, figure, _condition(claim, results[0]))
    if not (ran := [result for result in results if result.failure is None]):
        return evidence(reason=str(results[0].failure), remedy=_remedy_for_failure(results[0]))
    unjudged = dict.fromkeys(filter(None, (_why_unjudged(claim, result) for result in ran)))
    if not (usable := [result for result in ran if not _why_unjudged(claim, result)]):
        return evidence(reason=" ".join(unjudged), remedy="Set a later `layer`, or other `offsets`, for the model.")
    try:
        checks = [replace(check, runs=check.runs or (usable[0],)) for check in claim.checks(usable)]
    except UntestableError as error:
        return evidence(reason=" ".join([str(error), *unjudged]), remedy=error.remedy)
    reason = next((check.reason for check in checks if check.outcome == "not run"), "")
    return evidence(checks=checks, reason=reason, remedy="Raise `replicates`." if reason else "")


def _remedy_for_failure(result: Result) -> str:
    """A run that passed the gate and has a layer was left out for a reason that names its own remedy."""
    if not result.verdict.passed:
        return "Try another `prompt` for the model or a smaller `n_groups`, or lower `gate.min_accuracy`."
    return "Set the model's `layer`." if result.verdict.layer is None else ""


def _why_unjudged(claim: Claim, result: Result) -> str | None:
    return result.verdict.unjudged if claim.rests_on_patches else None
