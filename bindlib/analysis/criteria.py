"""The checks behind each claim, given one condition's results. docs/scorecard.md states them in words."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import polars as pl

from bindlib.analysis.checks import Check, UntestableError, Wanted, Way
from bindlib.analysis.effects import (
    ABSENT,
    MIXED,
    NO_EFFECT,
    contrast,
    mean_score,
    possible_effects,
    share,
    tokens_name,
)
from bindlib.analysis.intervals import Estimate, difference, estimate_in
from bindlib.analysis.localization import MAJORITY
from bindlib.analysis.mixture_scores import VARIANTS
from bindlib.store.results import Result
from bindlib.store.specs import MIN_GROUPS

SHARE_MARGIN, JSS_MARGIN, SAME_MARGIN = 0.05, 0.01, 0.10
PAPER_GROUPS, PAPER_FILLER = 20, 500  # the paper's largest n, and its most filler tokens in a gap
MIN_GROWTH = 1.5  # of n, over which the middle must be seen not to weaken
SITES = {"entity": "entity token", "last": "last token"}  # at which states are probed
_WHOLE_GRID = "Set `design: crossed`, and neither `contexts` nor `pairs`."
_TWO_SIZES = "List two values in `n_groups` at which the model passes the gate."
_OTHER_PATCH = Way("More replicates will not help. Try another `layer`, or other `offsets`, for the model.")
_OTHER_CONDITION = Way("More replicates will not help. It needs a task or a model in which there is such a signal.")
_SHARPER_CELLS = Way("Noise in the cells can hide a small term, and a greater `width` lowers it. Else no size helps.")
OfCounts = Callable[[pl.DataFrame, int], list[Check]]  # from the counts by i_P and effect at one layer, and n


def counts_at_layer(result: Result, table: str = "effects_by_position") -> pl.DataFrame:
    return result.tables[table].filter(condition="plain", layer=result.verdict.layer)


def jss(result: Result, variant: str) -> Estimate:
    return estimate_in(result.tables["mixture_scores"].filter(variant=variant, metric="jss"))


def at_layer(checks_of: OfCounts) -> Callable[[Sequence[Result]], list[Check]]:
    return lambda results: checks_of(counts_at_layer(results[0]), results[0].design.n_groups)


def u_shape(counts: pl.DataFrame, n: int) -> list[Check]:
    checks = [
        _between_rows(
            f"positional share, {end} position minus the middle",
            counts,
            _is("positional"),
            pl.col("i_p") == i_p,
            _middle(n),
        )
        for end, i_p in (("first", 0), ("last", n - 1))
    ]
    return _needing_signal([_needing_groups(check, n) for check in checks], counts, n)


def mixed_is_near(results: Sequence[Result]) -> list[Check]:
    """The other three indices fall evenly on the other groups, so by chance a mixed answer does too."""
    n, distance = _require_groups(_size(results[0]), at_least=5), (pl.col("prediction") - pl.col("i_p")).abs()
    mixed = counts_at_layer(results[0], "effects_confusion").filter(distance > 0)
    if mixed.is_empty():
        raise UntestableError("No answer was mixed.", "Raise `n_groups` or `replicates`.")
    adjacent, chance = (distance == 1).cast(pl.Float64), pl.when(_ends(n)).then(1).otherwise(2) / (n - 1)
    sides = share(mixed, adjacent), mean_score(mixed, chance)
    return [
        _between(
            "share of mixed answers next to i_P, minus chance", *sides, jointly=mean_score(mixed, adjacent - chance)
        )
    ]


def leads(leader: str, other: str, counts: pl.DataFrame, n: int) -> list[Check]:
    middle = counts.filter(_middle(_require_groups(n, at_least=4)))
    sides = (share(middle, _is(effect)) for effect in (leader, other))
    jointly = mean_score(middle, _is(leader) - _is(other))
    check = _between(f"{leader} minus {other} share, in the middle", *sides, jointly=jointly)
    obstacle = "Both shares are at chance, so neither could lead."
    check = check.hindered(_is_at_chance(max(check.sides), n), obstacle, _OTHER_PATCH)
    return _needing_signal([check], counts, n)


def is_pointer(results: Sequence[Result]) -> list[Check]:
    """A layer that was found makes the last two checks likely. Only the first does not follow from its choice."""
    result = results[0]
    n, layer = _require_groups(_size(result), at_least=4), result.verdict.layer
    counts = result.tables["effects_by_position"]
    here, after = (pl.col("layer") - layer == shift for shift in (0, 1))
    present, absent = (pl.col("condition") == condition for condition in ("none", "target"))
    if layer is None or any(counts.filter(rows).is_empty() for rows in (present & here, absent & after)):
        raise UntestableError(
            "It needs the conditions none and target, at ℓ and at ℓ + 1.", "Set an earlier `layer` for the model."
        )
    signal = Check("a present answer's share at ℓ", share(counts.filter(present & here), _is("reflexive")), 1 / n)
    if signal.outcome != "holds" and result.design.t_entity > 1:  # the paper expects one at the first target only
        raise UntestableError(
            "The reflexive share is not clearly above chance: there is no signal to explain.",
            "Add `first` to `t_entity`.",
        )
    what = "half a present answer's share, minus an absent answer's, at ℓ"
    lost = _between_rows(what, counts.filter(here), _is("reflexive") / 2 + _is(ABSENT), present, absent)
    way = Way("Decide the first check, since this one cannot fail until that holds.")
    lost = replace(lost, above=0).hindered(
        signal.outcome != "holds", "There is no clear reflexive signal to lose.", way
    )
    checks = _needing_signal([signal, lost], counts.filter(present & here), n)
    control = _between_rows("an absent answer's share, ℓ + 1 minus ℓ", counts.filter(absent), _is(ABSENT), after, here)
    way = Way("More replicates will not help. Set an earlier `layer` for the model.")
    control = control.hindered(control.sides[1] >= 1 - SHARE_MARGIN, "An absent answer nearly always wins at ℓ.", way)
    # Retrieval may be only beginning at ℓ + 1. If an absent answer wins further up, nothing suppresses it.
    is_given_later = any((rise.copied or 0) > MAJORITY for rise in result.verdict.rises if rise.layer > layer + 1)
    if control.outcome != "fails" or not is_given_later:
        return [*checks, *_needing_signal([control], counts.filter(present & after), n)]
    if any(check.outcome == "fails" for check in checks):
        return checks
    raise UntestableError(
        "An absent answer wins only at later layers, so ℓ + 1 is no control here.", "Set a later `layer` for the model."
    )


def beats_prevailing_view(results: Sequence[Result]) -> list[Check]:
    check = _fits_better(results[0], "full", "prevailing_view")
    return [_needing_groups(check, _size(results[0]))]


def beats_one_hot(results: Sequence[Result]) -> list[Check]:
    check = _fits_better(results[0], "full", "one_hot_positional")
    is_idle = max(check.sides) - float(jss(results[0], "no_positional").value) <= JSS_MARGIN
    obstacle = f"No positional term adds more than {JSS_MARGIN} to the JSS, so its shape could not matter."
    return [_needing_groups(check, _size(results[0])).hindered(is_idle, obstacle, _SHARPER_CELLS)]


def term_matters_more(term: str, other: str, results: Sequence[Result]) -> list[Check]:
    check = _fits_better(results[0], f"no_{other}", f"no_{term}")
    are_idle = float(jss(results[0], "full").value) - min(check.sides) <= JSS_MARGIN
    obstacle = f"Neither term adds more than {JSS_MARGIN} to the JSS, so they could not differ by that."
    return [check.hindered(are_idle, obstacle, _SHARPER_CELLS)]


def _fits_better(result: Result, better: str, worse: str) -> Check:
    tables = result.tables
    if tables["mixture_scores"].is_empty():
        raise UntestableError(" ".join(tables["mixture_notes"]["note"]), _WHOLE_GRID)
    # Each pair's difference is stored once, in either order.
    pair = pl.all_horizontal(pl.col("variant", "baseline").is_in([better, worse]))
    stored = tables["mixture_differences"].filter(pair, metric="jss")
    gap = estimate_in(stored).rescaled(1 if stored["variant"].item() == better else -1)
    sides = tuple(float(jss(result, variant).value) for variant in (better, worse))
    what = f"JSS of {VARIANTS[better]}, minus that of {VARIANTS[worse]}"
    return Check(what, gap, JSS_MARGIN, sides=sides, is_of_a_fit=True)


def agreement_wins(results: Sequence[Result]) -> list[Check]:
    design = results[0].design
    ally = "reflexive" if design.t_entity == 1 else "lexical"
    band = f"positional or {ally}"
    counts = counts_at_layer(results[0], "effects_agreement").filter(_middle(design.n_groups), agreeing=band)
    if counts.is_empty():
        raise UntestableError("The design has no rows in which these mechanisms agree.", _WHOLE_GRID)
    check = Check(f"share of the answer that positional and {ally} agree on", share(counts, _is(band)), 0.5)
    return _needing_signal([check], counts_at_layer(results[0]), design.n_groups)


def weakens_with_n(results: Sequence[Result]) -> list[Check]:
    fewest, most = min(results, key=_size), max(results, key=_size)
    if fewest is most:
        raise UntestableError("It needs two values of n.", _TWO_SIZES)
    check = _middle_weakens(fewest, most)
    obstacle, enough = f"The share is at chance already at n = {_size(fewest)}.", ceil(MIN_GROWTH * _size(fewest))
    check = check.hindered(check.sides[0] <= SHARE_MARGIN, obstacle, _smaller_n(fewest))
    return [check.hindered(_size(most) < enough, "n grows by less than half.", _with_setting(most, "n_groups", enough))]


def is_not_length(results: Sequence[Result]) -> list[Check]:
    plain = {result.design.n_groups: result for result in reversed(results) if result.design.pad_to is None}
    for result in sorted(results, key=_size):
        if (length := result.design.pad_to) in plain:
            check, bare = _middle_weakens(result, plain[length]), plain.get(_size(result))
            weakens = bare is not None and middle_beyond_chance(bare).value > max(check.sides[1], 0) + SHARE_MARGIN
            obstacle = "Without padding the middle is not seen to weaken with n either."
            return [check.hindered(not weakens, obstacle, _smaller_n(result))]
    raise UntestableError("It needs a padded run, and a plain run of that length.", _TWO_SIZES)


def fillers_weaken_lexical(results: Sequence[Result]) -> list[Check]:
    _require_groups(_size(results[0]), at_least=4)
    padded = max(results, key=lambda result: result.design.filler_tokens)
    if not (plain := _control(padded, results, filler_tokens=0)):
        raise UntestableError(
            "It needs a run with fillers and one without.", "List a number above 0 in `filler_tokens`."
        )
    tokens = padded.design.filler_tokens
    what = f"lexical share, no fillers minus {tokens} tokens a gap"
    check = _between_runs(what, plain, padded, partial(_share_in, "lexical", pl.lit(True)))
    obstacle = "The share is at chance without fillers."
    check = check.hindered(_is_at_chance(check.sides[0], _size(plain)), obstacle, _OTHER_CONDITION)
    too_little = f"That is too little filler to refute it: the paper goes up to {PAPER_FILLER} tokens a gap."
    return [check.hindered(tokens < PAPER_FILLER, too_little, _with_setting(padded, "filler_tokens", PAPER_FILLER))]


def middle_is_harder(results: Sequence[Result]) -> list[Check]:
    result = max(results, key=_size)
    n, found = result.design.n_groups, result.verdict.layer
    if found is None or "probe_counts" not in result.tables:
        raise UntestableError(
            "It needs a layer ℓ, and two contexts to probe.", "Set the model's `layer`, or raise `replicates`."
        )
    counts = result.tables["probe_counts"].rename({"position": "i_p", "rows": "count"})
    layer = min(sorted(set(counts["layer"])), key=lambda probed: abs(probed - found))
    too_easy = f"The probe is nearly always right, and the paper finds it harder on the way to n = {PAPER_GROUPS}."
    checks = []
    for site, name in SITES.items():
        what = f"{name}'s probe accuracy at layer {layer}, n = {n}, the ends minus the middle"
        probed, is_right = counts.filter(site=site, layer=layer), pl.col("correct") / pl.col("count")
        check = replace(_between_rows(what, probed, is_right, _ends(n), _middle(n)), runs=(result,))
        is_guessing = _is_at_chance(float(share(probed, is_right).value), n)
        check = check.hindered(is_guessing, "The probe is at chance.", Way("Raise `contexts`, to train it on more."))
        is_too_easy = min(check.sides) >= 1 - SHARE_MARGIN and n < PAPER_GROUPS
        checks.append(check.hindered(is_too_easy, too_easy, _with_setting(result, "n_groups", PAPER_GROUPS)))
    return checks


def phrasing_is_idle(results: Sequence[Result]) -> list[Check]:
    varied = max(results, key=lambda result: result.design.paraphrase)
    if not (plain := _control(varied, results, paraphrase=False)):
        raise UntestableError("It needs a run with paraphrases and one without.", "Give the task's file `phrasings`.")
    n = results[0].design.n_groups
    changes = (
        _between_runs(
            f"{effect} share {place}, paraphrased minus plain", varied, plain, partial(_share_in, effect, rows)
        )
        for effect in possible_effects(n)
        if effect not in (MIXED, NO_EFFECT)
        for place, rows in (("at the ends", _ends(n)), ("in the middle", _middle(n)))
    )
    return [replace(change, above=-SAME_MARGIN, below=SAME_MARGIN) for change in changes]


def _control(treated: Result, results: Sequence[Result], **untreated: Any) -> Result | None:
    """The run that differs in these settings alone, so that no change of design passes for their effect."""
    design = replace(treated.design, **untreated)
    return next((result for result in results if result.design == design != treated.design), None)


def middle_groups(n: int) -> range:
    return range(n // 3, n - n // 3)


def middle_beyond_chance(result: Result) -> Estimate:
    n = result.design.n_groups
    return _share_in("positional", _middle(n), result).rescaled(n / (n - 1), -1 / (n - 1))


def _share_in(effect: str, rows: pl.Expr, result: Result) -> Estimate:
    return share(counts_at_layer(result).filter(rows), _is(effect))


def _middle_weakens(fewer: Result, more: Result) -> Check:
    padded = " padded" if fewer.design.pad_to else ""
    sizes = f"n = {fewer.design.n_groups}{padded} minus n = {more.design.n_groups}"
    if fewer.verdict.layer != more.verdict.layer:
        sizes += f", at their own layers, {fewer.verdict.layer} and {more.verdict.layer}"
    if fewer.verdict.offsets != more.verdict.offsets:
        sizes += f", patching {tokens_name(fewer.verdict.offsets)} and {tokens_name(more.verdict.offsets)}"
    what = f"the middle's positional share beyond chance, {sizes}"
    return _between_runs(what, fewer, more, middle_beyond_chance)


def _smaller_n(fewest: Result) -> Way:
    if _size(fewest) == MIN_GROUPS:
        return _OTHER_CONDITION
    return Way(
        f"More replicates will not help. Add an n below {_size(fewest)} to `n_groups`, where there may be more to lose."
    )


def _with_setting(result: Result, name: str, value: int) -> Way:
    run = Wanted(result, result.design.changed(**{name: value}), result.replicates)
    return Way(f"More replicates will not help, but a run with `{run.change}` could refute it.", [run])


def _needing_signal(checks: list[Check], counts: pl.DataFrame, n: int) -> list[Check]:
    """A patch that does nothing, or only makes the model guess, refutes nothing about the mechanisms."""
    shares = dict(counts.group_by("effect").agg(pl.sum("count") / counts["count"].sum()).rows())
    is_idle = shares.get(NO_EFFECT, 0) > MAJORITY
    strongest = max((value for effect, value in shares.items() if effect not in (MIXED, NO_EFFECT)), default=0)
    checks = [check.hindered(is_idle, "Most patches have no effect.", _OTHER_PATCH) for check in checks]
    obstacle = "Every mechanism's share is at chance."
    return [check.hindered(_is_at_chance(strongest, n), obstacle, _OTHER_PATCH) for check in checks]


def _needing_groups(check: Check, n: int) -> Check:
    way = Way("More replicates will not help. Raise `n_groups` above 3.")
    return check.hindered(n <= 3, "The paper grants that position alone can explain three groups.", way)


def _is_at_chance(value: float, n: int) -> bool:
    return value <= 1 / n + SHARE_MARGIN


def _between_rows(what: str, counts: pl.DataFrame, score: pl.Expr, first: pl.Expr, second: pl.Expr) -> Check:
    sides = tuple(float(share(counts.filter(rows), score).value) for rows in (first, second))
    return Check(what, contrast(counts, score, first, second), SHARE_MARGIN, sides=sides)


def _between_runs(what: str, first: Result, second: Result, estimate_of: Callable[[Result], Estimate]) -> Check:
    parts = estimate_of(first), estimate_of(second)
    return replace(_between(what, *parts), runs=(first, second), parts=parts)


def _between(what: str, first: Estimate, second: Estimate, *, jointly: Estimate | None = None) -> Check:
    sides = float(first.value), float(second.value)
    return Check(what, difference(first, second, jointly), SHARE_MARGIN, sides=sides)


def _is(effect: str) -> pl.Expr:
    return (pl.col("effect") == effect).cast(pl.Float64)


def _ends(n: int) -> pl.Expr:
    return pl.col("i_p").is_in([0, n - 1])


def _middle(n: int) -> pl.Expr:
    return pl.col("i_p").is_in(list(middle_groups(n)))


def _size(result: Result) -> int:
    return result.design.n_groups


def _require_groups(n: int, at_least: int) -> int:
    if n < at_least:
        raise UntestableError(f"It needs n of {at_least} or more.", f"Raise `n_groups` to {at_least}.")
    return n
