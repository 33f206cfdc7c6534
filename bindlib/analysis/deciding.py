"""What would decide a claim in one condition: more replicates, a greater width, another setting, or nothing."""

from collections.abc import Sequence
from dataclasses import replace
from math import isnan

from bindlib.analysis.checks import Check, Wanted, Way
from bindlib.analysis.intervals import MAX_FOLDS, MIN_REPLICATES
from bindlib.analysis.sizes import CHANCE, MOST, Size, chance, size_for
from bindlib.store.specs import MAX_GRID_ROWS, MAX_WIDTH


def own_size(check: Check) -> Size | None:
    """For this check alone. None unless it is undecided, and replicates would decide it."""
    is_blocked = check.obstacle and check.leaning == "fails"
    if check.outcome != "undecided" or isnan(check.estimate.low) or is_blocked:
        return None
    return size_for([check], _stored(check))


def ways_to_decide(checks: Sequence[Check]) -> list[Way]:
    """Of an undecided condition, the surest first. One check that fails decides it, but to hold it needs them all."""
    first = checks[0]
    if any(isnan(check.estimate.low) for check in checks):
        replicates = max(MIN_REPLICATES, 2 * min(_stored(first)))
        text = f"An interval needs rows in {MIN_REPLICATES} replicates, so run {replicates} before any size is known."
        return [Way(text, _with_replicates(first, replicates))]
    against = [check for check in checks if check.leaning == "fails"]
    sizes = [own_size(check) for check in against] if against else [size_for(checks, _stored(first))]
    if size := min(filter(None, sizes), key=lambda size: size.replicates, default=None):
        return [_by_replicates(first, size), *_by_width(first, size)]
    if blocked := [check.way for check in against if check.way]:
        return blocked[:1]
    return [Way(f"No sensible size decides it: a value is too near its bound for even {MOST:,} replicates.")]


def _by_replicates(check: Check, size: Size) -> Way:
    runs, verb = " of each run" if check.parts else "", "hold" if size.outcome == "holds" else "fail"
    text = (
        f"About {size.replicates:,} replicates{runs} would decide an effect of this size: "
        f"it would {verb}, with a chance of {size.chance:.0%}."
    )
    return Way(text, _with_replicates(check, size.replicates), size.outcome)


def _by_width(check: Check, size: Size) -> list[Way]:
    """The least width that does as well, if it takes fewer prompts than the further replicates would."""
    run = check.runs[0]
    design, replicates = run.design, max(run.replicates, MAX_FOLDS)
    if not check.is_of_a_fit or design.kind != "crossed":
        return []
    further = (size.replicates - run.replicates) * design.width
    for width in range(design.width + 1, MAX_WIDTH + 1):
        if width * replicates >= further or width**2 * design.n_groups**3 > MAX_GRID_ROWS:
            break
        if chance(check, [run.replicates], replicates, width / design.width) >= CHANCE:
            text = (
                f"So would `width: {width}` with {replicates} replicates, for fewer prompts, "
                "if the error comes from noise in the cells and not from the words."
            )
            return [Way(text, [Wanted(run, replace(design, width=width), replicates)], size.outcome)]
    return []


def _with_replicates(check: Check, replicates: int) -> list[Wanted]:
    return [Wanted(run, run.design, replicates) for run in check.runs if run.replicates < replicates]


def _stored(check: Check) -> list[int]:
    return [run.replicates for run in check.runs]
