"""The checks behind each claim, given one condition's results. docs/scorecard.md states them in words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from bindlib.analysis.checks import Check, UntestableError
from bindlib.analysis.effects import ABSENT, MIXED, NO_EFFECT, contrast, possible_effects, share
from bindlib.analysis.intervals import Estimate, difference, estimates_in
from bindlib.analysis.mixture_scores import VARIANTS
from bindlib.analysis.states import SITES
from bindlib.store.results import Result

SHARE_MARGIN, JSS_MARGIN, SAME_MARGIN = 0.05, 0.01, 0.10


def counts_at_layer(result: Result, table: str = "effects_by_position") -> pl.DataFrame:
    return result.tables[table].filter(condition="plain", layer=result.verdict.localized.layer)


def jss(result: Result, variant: str) -> Estimate:
    return _only(result.tables["mixture_scores"].filter(variant=variant, metric="jss"))


def u_shape(results: Sequence[Result]) -> list[Check]:
    counts, n = counts_at_layer(results[0]), results[0].design.n_groups
    return [
        _between_rows(
            f"positional share, {end} position less the middle",
            counts,
            _is("positional"),
            pl.col("i_p") == i_p,
            _middle(n),
        )
        for end, i_p in (("first", 0), ("last", n - 1))
    ]


def mixed_is_near(results: Sequence[Result]) -> list[Check]:
    """The other three indices fall evenly on the other groups, so by chance a mixed answer does too."""
    n, distance = _groups(results[0], at_least=5), (pl.col("prediction") - pl.col("i_p")).abs()
    mixed = counts_at_layer(results[0], "effects_confusion").filter(distance > 0)
    if mixed.is_empty():
        raise UntestableError("No answer was mixed.")
    adjacent, chance = (distance == 1).cast(pl.Float64), pl.when(_ends(n)).then(1).otherwise(2) / (n - 1)
    return [_between_scores("share of mixed answers next to i_P, less chance", mixed, adjacent, chance)]


def leads(leader: str, other: str, results: Sequence[Result]) -> list[Check]:
    counts = counts_at_layer(results[0]).filter(_middle(_groups(results[0], at_least=4)))
    return [_between_scores(f"{leader} less {other} share, in the middle", counts, _is(leader), _is(other))]


def is_pointer(results: Sequence[Result]) -> list[Check]:
    n, layer = _groups(results[0], at_least=4), results[0].verdict.localized.layer
    counts = results[0].tables["effects_by_position"]
    at_layer, at_next = (pl.col("layer") - layer == shift for shift in (0, 1))
    present, absent = (pl.col("condition") == condition for condition in ("none", "target"))
    if any(counts.filter(rows).is_empty() for rows in (present & at_layer, absent & at_next)):
        raise UntestableError("It needs the conditions none and target, at ℓ and at ℓ + 1.")
    if share(counts.filter(present & at_layer), _is("reflexive")).low <= 1 / n:
        raise UntestableError("The reflexive share is not clearly above chance: there is no signal to explain.")
    what = "half a present answer's share, less an absent answer's, at ℓ"
    lost = _between_rows(what, counts.filter(at_layer), _is("reflexive") / 2 + _is(ABSENT), present, absent)
    what = "an absent answer's share, ℓ + 1 less ℓ"
    return [
        replace(lost, above=0),
        _between_rows(what, counts.filter(absent), _is(ABSENT), at_next, at_layer),
    ]


def fits_better(better: str, worse: str, results: Sequence[Result]) -> list[Check]:
    tables = results[0].tables
    if tables["mixture_scores"].is_empty():
        raise UntestableError(" ".join(tables["mixture_notes"]["note"]))
    # Each pair's difference is stored once, in either order.
    gaps = tables["mixture_differences"].filter(metric="jss")
    reverse = gaps.with_columns(variant="baseline", baseline="variant", value=-pl.col("value"))
    gap = _only(pl.concat([gaps, reverse]).filter(variant=better, baseline=worse))
    sides = tuple(float(jss(results[0], variant).value) for variant in (better, worse))
    return [Check(f"JSS of {VARIANTS[better]}, less that of {VARIANTS[worse]}", gap, JSS_MARGIN, sides=sides)]


def agreement_wins(results: Sequence[Result]) -> list[Check]:
    design = results[0].design
    ally = "reflexive" if design.t_entity == 1 else "lexical"
    band = f"positional or {ally}"
    counts = counts_at_layer(results[0], "effects_agreement").filter(_middle(design.n_groups), agreeing=band)
    if counts.is_empty():
        raise UntestableError("The design has no rows in which these mechanisms agree.")
    return [Check(f"share of the answer that positional and {ally} agree on", share(counts, _is(band)), 0.5)]


def weakens_with_n(results: Sequence[Result]) -> list[Check]:
    fewest, most = min(results, key=_size), max(results, key=_size)
    if fewest is most:
        raise UntestableError("It needs two values of n.")
    return [_middle_weakens(fewest, most)]


def is_not_length(results: Sequence[Result]) -> list[Check]:
    plain = {result.design.n_groups: result for result in reversed(results) if result.design.pad_to is None}
    for result in sorted(results, key=_size):
        if (length := result.design.pad_to) in plain:
            return [_middle_weakens(result, plain[length])]
    raise UntestableError("It needs a padded run, and a plain run of that length.")


def fillers_weaken_lexical(results: Sequence[Result]) -> list[Check]:
    _groups(results[0], at_least=4)
    padded = max(results, key=lambda result: result.design.filler_tokens)
    if not (plain := _control(padded, results, filler_tokens=0)):
        raise UntestableError("It needs a run with fillers and one without.")
    shares = (share(counts_at_layer(result), _is("lexical")) for result in (plain, padded))
    return [_between_runs(f"lexical share, no fillers less {padded.design.filler_tokens} tokens a gap", *shares)]


def middle_is_harder(results: Sequence[Result]) -> list[Check]:
    result = max(results, key=_size)
    n, found = result.design.n_groups, result.verdict.localized.layer
    if found is None or "probe_counts" not in result.tables:
        raise UntestableError("It needs a layer ℓ, and two contexts to probe.")
    counts = result.tables["probe_counts"].rename({"position": "i_p", "rows": "count"})
    layer = min(sorted(set(counts["layer"])), key=lambda probed: abs(probed - found))
    return [
        _between_rows(
            f"{name}'s probe accuracy at layer {layer}, n = {n}, the ends less the middle",
            counts.filter(site=site, layer=layer),
            pl.col("correct") / pl.col("count"),
            _ends(n),
            _middle(n),
        )
        for site, name in SITES.items()
    ]


def phrasing_is_idle(results: Sequence[Result]) -> list[Check]:
    varied = max(results, key=lambda result: result.design.paraphrase)
    if not (plain := _control(varied, results, paraphrase=False)):
        raise UntestableError("It needs a run with paraphrases and one without.")
    n = results[0].design.n_groups
    changes = (
        _between_runs(
            f"{effect} share {place}, paraphrased less plain",
            *(share(counts_at_layer(result).filter(rows), _is(effect)) for result in (varied, plain)),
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


def _middle_weakens(fewer: Result, more: Result) -> Check:
    def beyond_chance(result: Result) -> Estimate:
        n = result.design.n_groups
        return share(counts_at_layer(result).filter(_middle(n)), (n * _is("positional") - 1) / (n - 1))

    padded = " padded" if fewer.design.pad_to else ""
    sizes = f"n = {fewer.design.n_groups}{padded} less n = {more.design.n_groups}"
    what = f"the middle's positional share beyond chance, {sizes}"
    return _between_runs(what, beyond_chance(fewer), beyond_chance(more))


def _between_rows(what: str, counts: pl.DataFrame, score: pl.Expr, first: pl.Expr, second: pl.Expr) -> Check:
    sides = tuple(float(share(counts.filter(rows), score).value) for rows in (first, second))
    return Check(what, contrast(counts, score, first, second), SHARE_MARGIN, sides=sides)


def _between_scores(what: str, counts: pl.DataFrame, first: pl.Expr, second: pl.Expr) -> Check:
    sides = tuple(float(share(counts, score).value) for score in (first, second))
    return Check(what, share(counts, first - second), SHARE_MARGIN, sides=sides)


def _between_runs(what: str, first: Estimate, second: Estimate) -> Check:
    return Check(what, difference(first, second), SHARE_MARGIN, sides=(float(first.value), float(second.value)))


def _only(table: pl.DataFrame) -> Estimate:
    return Estimate(*(field[0] for field in estimates_in(table)))


def _is(effect: str) -> pl.Expr:
    return (pl.col("effect") == effect).cast(pl.Float64)


def _ends(n: int) -> pl.Expr:
    return pl.col("i_p").is_in([0, n - 1])


def _middle(n: int) -> pl.Expr:
    return pl.col("i_p").is_between(n // 3, n - 1 - n // 3)


def _size(result: Result) -> int:
    return result.design.n_groups


def _groups(result: Result, at_least: int) -> int:
    if (n := result.design.n_groups) < at_least:
        raise UntestableError(f"It needs n of {at_least} or more.")
    return n
