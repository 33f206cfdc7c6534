"""Which mechanism each patch's answer followed (§3.3): labels, counts per replicate, and their shares."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from bindlib.analysis.intervals import UNKNOWN, Estimate, difference, estimate_in, jackknife, plain_ratio, proportion
from bindlib.store.results import Tables
from bindlib.store.runs import Run, as_matrix

MECHANISMS = {"positional": "i_p", "lexical": "i_l", "reflexive": "i_r"}
CELL = tuple(MECHANISMS.values())  # the columns that name a cell of the grid
MIXED, NO_EFFECT, ABSENT = "mixed", "no effect", "absent answer"
# Two mechanisms that predict one group cannot be told apart, so they form one band.
BANDS = {f"{first} or {second}": (first, second) for first, second in combinations(MECHANISMS, 2)}
LEXICAL_OR_REFLEXIVE = "lexical or reflexive"
OTHER_INDICES = ("i_query", "i_l", "i_r")

_SITE = ("replicate", "condition", "layer")
_READ = (*_SITE, "i_p", *OTHER_INDICES, "logits", "extra_logits")
_ROWS_AT_ONCE, _ROWS_KEPT = 100_000, 3_000_000


def label(patches: pl.DataFrame) -> pl.DataFrame:
    """The rows of one replicate or several, with four more columns.

    `prediction` is the group with the highest logit, or n if an absent answer beats them all. `effect`
    names what predicts it. `distinct` marks the rows that tell the mechanisms and the original's answer
    apart. `agreeing` names the band of a row in which just two mechanisms agree and the rest differ.
    """
    logits = as_matrix(patches["logits"])
    n, prediction = logits.shape[1], pl.col("prediction")
    extra = pl.col("extra_logits").list  # a clean run keeps its many scored forms there, not one answer
    absent_logit = patches.select(pl.when(extra.len() == 1).then(extra.first()).otherwise(-np.inf)).to_numpy()

    followed = _pointing_at("prediction")
    ties = {band: _equal(MECHANISMS[first], MECHANISMS[second]) for band, (first, second) in BANDS.items()}
    query_differs = ~pl.any_horizontal(_equal(index, "i_query") for index in CELL)
    # Three groups leave no room for four different indices, so there i_L may equal i_R.
    confusing = [tie for band, tie in ties.items() if n > 3 or band != LEXICAL_OR_REFLEXIVE]
    winners = pl.Series(np.column_stack([logits, absent_logit]).argmax(axis=1), dtype=pl.Int32)
    return patches.with_columns(prediction=winners).with_columns(
        effect=pl.when(followed != "")
        .then(followed)
        .when(prediction == pl.col("i_query"))
        .then(pl.lit(NO_EFFECT))
        .when(prediction == n)
        .then(pl.lit(ABSENT))
        .otherwise(pl.lit(MIXED)),
        distinct=query_differs & ~pl.any_horizontal(confusing),
        agreeing=pl.when(query_differs & (pl.sum_horizontal(ties.values()) == 1)).then(_names(ties)),
    )


def measurable(patches: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """The columns `by`, with each `effect` that some row of that group could have had."""
    indices = pl.concat_list(*CELL, "i_query").list.drop_nulls().list.n_unique()
    effects = [
        *(pl.when(pl.col(index).is_not_null()).then(_pointing_at(index)) for index in CELL),
        pl.when(pl.col("extra_logits").list.len() == 1).then(pl.lit(ABSENT)),
        pl.when(indices < pl.col("logits").list.len()).then(pl.lit(MIXED)),
        pl.when(_pointing_at("i_query") == "").then(pl.lit(NO_EFFECT)),
    ]
    return pl.concat(patches.select(*by, effect=effect).unique() for effect in effects).drop_nulls("effect").unique()


def _pointing_at(group: str) -> pl.Expr:
    """The mechanisms that predict the group in this column, as the name of an effect. It is empty if none does."""
    return _names({name: _equal(index, group) for name, index in MECHANISMS.items()})


def _equal(one: str, other: str) -> pl.Expr:
    return (pl.col(one) == pl.col(other)).fill_null(False)


def _names(tests: dict[str, pl.Expr]) -> pl.Expr:
    passed = (pl.when(test).then(pl.lit(name)) for name, test in tests.items())
    return pl.concat_str(passed, separator=" or ", ignore_nulls=True)


def tokens_name(offsets: Sequence[int]) -> str:
    """The patched tokens, in words."""
    if sorted(offsets) == list(range(-len(offsets), 0)):
        return "the last token" if len(offsets) == 1 else f"the last {len(offsets)} tokens"
    return f"offsets {', '.join(map(str, offsets))}"


def possible_effects(n: int, condition: str = "plain", agreeing: str | None = None) -> list[str]:
    """The effects that distinct rows can have, or the rows of an agreeing band, in stacking order."""
    absent = {"query": ["lexical"], "target": ["reflexive"], "both": ["lexical", "reflexive"]}
    missing = absent.get(condition, [])
    if n == 3 and not missing:
        agreeing = agreeing or LEXICAL_OR_REFLEXIVE
    merged = dict.fromkeys(BANDS[agreeing], agreeing) if agreeing else {}
    bands = list(dict.fromkeys(merged.get(name, name) for name in MECHANISMS if name not in missing))
    others = {ABSENT: "reflexive" in missing, MIXED: n > len(bands) + 1, NO_EFFECT: True}
    return [*bands, *(effect for effect, is_possible in others.items() if is_possible)]


def tabulate(run: Run) -> Tables:
    """Counts per replicate. A combination that never occurred has no row; `shares` fills in its zero."""
    parts = [_tabulate_part(*part) for part in labelled_parts(run)]
    return {name: pl.concat((tables[name] for tables in parts), rechunk=True) for name in parts[0]}


def labelled_parts(run: Run) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Some replicates at a time: whether each prompt is answered rightly, and the labelled rows.

    A run that is small enough keeps them, so that it is read and labelled once for all its analyses.
    """
    if "labelled" in run._shared:
        yield from run._shared["labelled"]
        return
    kept: list[tuple[pl.DataFrame, pl.DataFrame]] = []
    waiting, rows = [], 0
    for done, (prompts, patches) in enumerate(run.replicates(), 1):
        waiting.append((prompts.select("replicate", "correct"), patches.select(_READ)))
        rows += len(patches)
        if sum(len(patches) for _, patches in waiting) >= _ROWS_AT_ONCE or done == len(run.sources):
            answers, joined = (pl.concat(tables, rechunk=True) for tables in zip(*waiting, strict=True))
            yield (part := (answers, label(joined)))
            kept, waiting = [*kept, part] if rows <= _ROWS_KEPT else [], []
    if kept:
        run._shared["labelled"] = kept


def _tabulate_part(prompts: pl.DataFrame, labelled: pl.DataFrame) -> Tables:
    rows = labelled.drop("logits", "extra_logits")
    distinct = rows.filter("distinct")
    others = distinct.unpivot(OTHER_INDICES, index=[*_SITE, "effect"], variable_name="index", value_name="position")
    unexplained = distinct.filter(pl.col("effect").is_in(["positional", MIXED]))
    return {
        "effects_by_position": _count(distinct, *_SITE, "i_p", "effect"),
        "effects_by_other_index": _count(others, *_SITE, "index", "position", "effect"),
        "effects_confusion": _count(unexplained, *_SITE, "i_p", "prediction"),
        "effects_agreement": _count(rows, *_SITE, "agreeing", "i_p", "effect"),
        "effects_accuracy": _count(prompts, "replicate", "correct"),
    }


def _count(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Rows with a null key are left out."""
    return rows.select(keys).drop_nulls().group_by(keys).agg(count=pl.len().cast(pl.Int64)).sort(keys)


def shares(
    counts: pl.DataFrame, outcomes: Sequence[object], by: Sequence[str] = (), of: str = "effect"
) -> pl.DataFrame:
    """Each outcome's share within each group of `by`, pooled over the other columns of a table of counts.

    The columns are `by`, `of`, `count`, `rows` and the estimate's. Filter by condition and layer first.
    """
    keys = ["replicate", *by]
    listed = pl.DataFrame({of: outcomes}, schema={of: counts.schema[of]})
    table = (
        counts.group_by(keys)
        .agg(rows=pl.sum("count"))
        .join(listed, how="cross")
        .join(counts.group_by(*keys, of).agg(pl.sum("count")), on=[*keys, of], how="left")
        .with_columns(pl.col("count").fill_null(0))
    )
    return proportion(table, [*by, of], "count", "rows")


def share(counts: pl.DataFrame, score: pl.Expr) -> Estimate:
    """The share of all counted rows that pass a test, or pass it in part. NaN if there are none."""
    return estimate_in(proportion(_scored(counts, score), [], "score", "count"))


def mean_score(counts: pl.DataFrame, score: pl.Expr) -> Estimate:
    return estimate_in(plain_ratio(_scored(counts, score), [], "score", "count"))


def contrast(counts: pl.DataFrame, score: pl.Expr, first: pl.Expr, second: pl.Expr) -> Estimate:
    """`share` among the first rows minus `share` among the second, such as the ends minus the middle.

    Both come from the same replicates, so they are not independent and are jackknifed together.
    """
    parts = [pl.col(name).filter(among) for among in (first, second) for name in ("score", "count")]
    sums = _scored(counts, score).group_by("replicate").agg(part.sum().alias(str(at)) for at, part in enumerate(parts))
    if sums.is_empty():
        return UNKNOWN
    totals = sums.sort("replicate").drop("replicate").to_numpy()
    jointly = jackknife(totals, lambda total: total[0] / total[1] - total[2] / total[3])
    return difference(share(counts.filter(first), score), share(counts.filter(second), score), jointly)


def _scored(counts: pl.DataFrame, score: pl.Expr) -> pl.DataFrame:
    return counts.with_columns(score=pl.col("count") * score.cast(pl.Float64))
