"""What it would cost to decide each claim that a study's results leave undecided."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from bindlib.analysis.checks import Way
from bindlib.analysis.claims import CLAIMS, Evidence
from bindlib.commands.plan import Work, figures_named, plan
from bindlib.errors import BindlibError
from bindlib.report.summary import summarize
from bindlib.rules.pages import results_for
from bindlib.study.enlarging import config_for, only
from bindlib.study.overlays import command_for
from bindlib.study.progress import Progress
from bindlib.study.study import Study, conditions_of


@dataclass(frozen=True)
class Offer:
    """One way to decide one condition of a claim."""

    model: str
    claim: str
    condition: str
    figure: str
    way: Way
    work: Work | None  # that is not stored yet; None if the way names no run that can be made
    is_alternative: bool  # to the offer before it

    @property
    def label(self) -> str:
        return f"{self.claim} for {self.model}, {self.condition}"


def offers(study: Study, targets: Sequence[str] = ()) -> list[Offer]:
    """The cheapest claim first, and last those with a condition that no run decides."""
    claims = [
        [
            _offer(study, model.name, claim, model.where(evidence.condition), evidence, way)
            for evidence in judgement.to_decide
            for way in evidence.ways
        ]
        for model in summarize({figure: results_for(study, figure) for figure in _built(study, targets)})
        for claim, judgement in model.judgements.items()
    ]
    # Minutes, or failing that arithmetic, compare across models. Neither may be known for every model.
    works = [offer.work for own in claims for offer in own if offer.work]
    unit = next(unit for unit in ("seconds", "flops", "tokens") if all(getattr(work, unit) >= 0 for work in works))

    def price(own: list[Offer]) -> float:
        return sum(getattr(offer.work, unit) if offer.work else inf for offer in own if not offer.is_alternative)

    return [offer for own in sorted(claims, key=price) for offer in own]


def configs(study: Study, offered: Sequence[Offer]) -> list[str]:
    """The overlay that takes up every condition's first offer, and then any that takes up the alternatives."""
    priced = [offer for offer in offered if offer.work]
    groups = (
        [offer for offer in priced if not offer.is_alternative],
        [offer for offer in priced if offer.is_alternative],
    )
    return [
        config_for(study, {offer.label: offer.way.runs for offer in group}, [offer.figure for offer in group])
        for group in groups
        if group
    ]


def _built(study: Study, targets: Sequence[str]) -> list[str]:
    """The claims' figures whose tables are all there."""
    progress, asked = Progress(study), figures_named(study, targets or ["everything"])

    def is_built(figure: str) -> bool:
        needs = study.needs(figure)
        tables = [table for _, some in needs for table in some]
        return (
            bool(tables) and all(map(progress.is_judged, conditions_of(needs))) and all(map(progress.is_whole, tables))
        )

    of_claims = {figure for claim in CLAIMS.values() for figure in claim.figures}
    if not (built := [figure for figure in asked if figure in of_claims and is_built(figure)]):
        command = command_for(study.flags, *targets)
        raise BindlibError(f"--decide needs results, and no figure of a claim is up to date. Run `{command}` first.")
    return built


def _offer(study: Study, model: str, claim: str, condition: str, evidence: Evidence, way: Way) -> Offer:
    is_alternative, work = way is not evidence.ways[0], None
    if way.runs:
        try:
            work = sum((line.left for line in plan(only(study, way.runs), [evidence.figure])), Work())
        except BindlibError as fault:  # A task may have too few words for a larger n.
            way = Way(f"{way.text} {fault}")
    return Offer(model, claim, condition, evidence.figure, way, work, is_alternative)
