"""Which heads carry each mechanism: the effect of patching one head, and where it attends.

The best of many heads looks better than it is. So odd replicates choose the top heads, and even ones measure
them against as many others, drawn at random.
"""

import numpy as np
import polars as pl

from bindlib.analysis.candidates import apart, candidates_of
from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.intervals import ratio
from bindlib.store.results import Tables
from bindlib.store.runs import Run, as_matrix

MIN_GROUPS = 5  # three candidates, the original's answer and a neutral group
TOP_HEADS = 5
HEAD = ["mechanism", "layer", "head"]


def tabulate(run: Run) -> Tables:
    """No tables without a neutral group, and no confirmation without two replicates and two heads."""
    n, effects, attention = run.spec.design.n_groups, [], []
    for prompts, patches in run.replicates() if n >= MIN_GROUPS else ():
        if not (rows := apart(patches)).is_empty():
            effects.append(_effects(prompts, rows.filter(condition="head"), n))
            attention.append(_attention(rows.filter(condition="attention"), n))
    if not effects:
        return {}
    sums, weights = pl.concat(effects), pl.concat(attention)
    tables = {
        "head_effects": ratio(sums, HEAD, "total", "rows").drop("total"),
        "head_attention": ratio(weights, HEAD, "total", "rows").drop("total"),
    }
    chooses = pl.col("replicate").rank("dense") % 2 == 0
    choice = _choose(sums.filter(chooses), run.spec.seed)
    if not choice.is_empty():
        tables |= {"head_choice": choice, "head_confirmation": _confirm(sums.filter(~chooses), choice)}
    return tables


def _effects(prompts: pl.DataFrame, rows: pl.DataFrame, n: int) -> pl.DataFrame:
    rows = rows.join(prompts.select("clean_logits", original_id="prompt_id"), on="original_id")
    change = as_matrix(rows["logits"]).astype(np.float64) - as_matrix(rows["clean_logits"])
    heads = rows.select("replicate", "layer", head=pl.col("heads").list.first())
    return _totals(heads, candidates_of(rows, n).lifts(change))


def _attention(rows: pl.DataFrame, n: int) -> pl.DataFrame:
    weights = as_matrix(rows["values"]).reshape(len(rows), -1, n)  # [row, head, group]
    lifts = candidates_of(rows, n).lifts(weights.swapaxes(1, 2)).swapaxes(1, 2)  # [row, head, mechanism]
    every_head = pl.int_ranges(weights.shape[1], dtype=pl.Int32).alias("head")
    heads = rows.select("replicate", layer="read_layer").with_columns(every_head).explode("head")
    return _totals(heads, lifts.reshape(-1, len(MECHANISMS)))


def _totals(heads: pl.DataFrame, lifts: np.ndarray) -> pl.DataFrame:
    return (
        heads.with_columns(**dict(zip(MECHANISMS, lifts.T, strict=True)))
        .unpivot(list(MECHANISMS), index=heads.columns, variable_name="mechanism")
        .group_by("replicate", *HEAD, maintain_order=True)
        .agg(total=pl.sum("value"), rows=pl.len().cast(pl.Int64))
    )


def _choose(sums: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Each mechanism's top heads, best first, and as many of the rest."""
    ranked = sums.group_by(HEAD).agg(pl.sum("total")).sort(-pl.col("total"), *HEAD).select(HEAD)
    rng, chosen = np.random.default_rng(seed), []
    for mechanism in MECHANISMS:
        heads = ranked.filter(mechanism=mechanism)
        count = min(TOP_HEADS, len(heads) // 2)
        others = heads[count + rng.permutation(len(heads) - count)[:count]]
        chosen += [
            heads.head(count).with_columns(heads=pl.lit("top")),
            others.with_columns(heads=pl.lit("random")),
        ]
    return pl.concat(chosen)


def _confirm(sums: pl.DataFrame, choice: pl.DataFrame) -> pl.DataFrame:
    """The mean effect of one head of each set, and the difference, which is paired by replicate."""
    chosen, is_top = sums.join(choice, on=HEAD), pl.col("heads") == "top"
    difference = chosen.group_by("replicate", "mechanism").agg(
        heads=pl.lit("top − random"),
        total=pl.when(is_top).then("total").otherwise(-pl.col("total")).sum(),
        rows=pl.col("rows").filter(is_top).sum(),
    )
    both = pl.concat([chosen.select(difference.columns), difference])
    return ratio(both, ["mechanism", "heads"], "total", "rows").drop("total")
