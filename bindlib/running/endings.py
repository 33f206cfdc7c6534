"""Which tokens to patch in a condition: the last, or the shortest ending that carries the signal.

Only the patches with no effect and an absent answer are counted, so the choice is blind to which mechanism wins.
"""

from dataclasses import dataclass, replace

from bindlib.analysis.localization import (
    MAJORITY,
    RETRIEVAL_RISE,
    Localization,
    rises_of,
    without_effect,
    without_effect_by_ending,
)
from bindlib.designs.builder import Dataset
from bindlib.running.evaluator import Evaluator
from bindlib.store.specs import Design
from bindlib.study.config import LocalizationConfig
from bindlib.study.preparation import ending_designs

FEW = 0.1  # of the patches may have no effect, or chance if that is more
MARGIN = 0.05  # by which a measured share may exceed its limit; the scorecard takes the same for no difference
LONGEST = 32  # tokens; the cost of trying them all grows with the square


@dataclass(frozen=True)
class Ending:
    offsets: tuple[int, ...] = (-1,)
    warning: str | None = None
    unjudged: str | None = None  # why these patches bear out or refute no claim


def choose_ending(
    evaluator: Evaluator, clean: Dataset, layer: int, sweep: Localization, sizes: LocalizationConfig
) -> Ending:
    """`clean` is the condition's dataset. The sweep's few rows settle the matter only if they are under the limit."""
    n, limit = evaluator.n_groups, max(FEW, 1 / evaluator.n_groups)
    swept = without_effect(sweep.shares, layer) if layer in {rise.layer for rise in sweep.rises} else None
    if (given := evaluator.settings.given_offsets) is not None:
        if swept is None or swept <= limit + MARGIN:
            return Ending(given)
        found = f"{swept:.0%} of patches at ℓ have no effect, with the `offsets` that are set"
        return _unjudged(found, n, given) if swept > MAJORITY else Ending(given, f"at n = {n}, {found}.")
    if swept is not None and swept <= limit:
        return Ending()

    trial, test = ending_designs(n, clean.design.t_entity, sizes.contexts)
    longest = min(clean.tokens_after_question, LONGEST)
    trial = replace(trial, offsets=tuple(_last(length) for length in range(2, longest + 1)))
    run = evaluator.run(evaluator.runner.dataset(clean.task, trial, clean.prompting, layer), sizes.replicates)
    shares = without_effect_by_ending(run)
    length = next((length for length, share in shares.items() if share <= limit + MARGIN), None)
    if length == 1:
        return Ending()
    found = f"{shares[1]:.0%} of the last token's patches at ℓ have no effect"
    if length is None and longest < 2:
        return _unjudged(f"{found}, and a longer ending would reach the question's words", n)
    if length is None:
        return _unjudged(f"{found}, and at least {min(shares.values()):.0%} of those of up to {longest} tokens", n)
    if fault := _copies(evaluator, clean, test, layer, sweep, length, sizes.replicates):
        return _unjudged(f"{found}, and the last {length} tokens, which do have one, {fault}", n)
    chosen = f"so the last {length} tokens are patched, which leaves {shares[length]:.0%}"
    return Ending(_last(length), f"at n = {n}, {found}, {chosen}.")


def _copies(
    evaluator: Evaluator, clean: Dataset, test: Design, layer: int, sweep: Localization, length: int, replicates: int
) -> str | None:
    """Why an ending is not shown to come before retrieval. Its rise counts from where the sweep's level was lowest."""
    if not sweep.rises:
        return "could not be tested for retrieval, for want of a spare word"
    lowest = max(rise.layer for rise in sweep.rises if rise.layer <= layer and rise.value <= 0)
    design = replace(test, n_groups=sweep.rises[0].n, layers=tuple(sorted({0, lowest})))
    prompting = replace(clean.prompting, offsets=_last(length))
    rise = rises_of(evaluator.run(evaluator.runner.dataset(clean.task, design, prompting, layer), replicates))[-1]
    if rise.value > RETRIEVAL_RISE:
        return f"carry the answer itself: they raise an absent answer's logit by {rise.value:.1f}"
    if rise.copied is not None and rise.copied > 1 / (rise.n + 1) + MARGIN:
        return f"carry the answer itself: an absent answer wins in {rise.copied:.0%} of their patches"
    return None


def _unjudged(found: str, n: int, offsets: tuple[int, ...] = (-1,)) -> Ending:
    return Ending(offsets, f"at n = {n}, {found}, so no claim about patches is judged.", f"At n = {n}, {found}.")


def _last(length: int) -> tuple[int, ...]:
    return tuple(range(-1, -length - 1, -1))
