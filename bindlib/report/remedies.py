"""How to run a claim that was not run for a model: the settings to change, and the command."""

from collections.abc import Mapping, Sequence

from bindlib.analysis.claims import CLAIMS, Claim, concerns
from bindlib.report.figure_page import About
from bindlib.report.summary import ModelSummary
from bindlib.store.results import Result

Current = Mapping[str, Sequence[Result]]


def remedies(model: ModelSummary, abouts: Mapping[str, About], current: Current) -> dict[str, str]:
    """By claim, for those that were judged in no condition."""
    found = {}
    for key, judgement in model.judgements.items():
        if judgement.outcomes:
            continue
        if judgement.evidence:
            first = judgement.evidence[0]
            about, change = abouts[first.figure], f"{first.reason} {first.remedy}".strip()
        else:
            about = abouts[CLAIMS[key].figures[0]]
            change = _to_cover(CLAIMS[key], model.name, about, current)
        found[key] = f"{change} Then run `{about.command}`." if change else f"Run `{about.command}`."
    return found


def _to_cover(claim: Claim, model: str, about: About, current: Current) -> str:
    """What the experiment lacks. Until its figure is built, the study's other figures show what it would inherit."""
    covered = current.get(about.name, [result for results in current.values() for result in results])
    own = [result for result in covered if result.model == model]
    additions = [] if own else ["the model to `models`"]
    if claim.targets and not any(concerns(claim, result) for result in own or covered):
        additions.append(f"`{claim.targets[0]}` to `t_entity`")
    if not additions:
        return ""
    return f"Add {' and '.join(additions)}: under `experiments.{about.experiment}` if set there, or else under `study`."
