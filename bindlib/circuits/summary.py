"""How much of the difference between a pair's two prompts each patch of a scan, or each intervention, restores."""

import numpy as np
import polars as pl

from bindlib.analysis.intervals import plain_ratio, ratio
from bindlib.store.results import Tables

SITE = ["layer", "position", "head"]
CLEAN = ["original_logits", "counterfactual_logits"]
MIN_MASS = 0.01  # of a pair's answers, after the prompt that gives them more


def tabulate(rows: pl.DataFrame, layouts: pl.DataFrame) -> Tables:
    """The share is 0 where a patch changes nothing, and 1 where it gives the counterfactual's score.

    A position from the start is summed within each layout. The others are summed over all, and then have no layout.
    """
    rows = rows.join(layouts.select("layout", "pair").explode("pair"), on="pair", maintain_order="left")
    is_apart = (pl.col("position") >= 0) | (len(layouts) == 1)
    summary = restored(rows.with_columns(layout=pl.when(is_apart).then("layout")), ["layout", *SITE])
    return {
        "rows": rows.select("pair", *SITE, "logits"),
        "pairs": pairs_of(rows),
        "summary": summary.select(pl.exclude("layout"), "layout"),
        "layouts": layouts.select("layout", "tokens"),
    }


def pairs_of(rows: pl.DataFrame) -> pl.DataFrame:
    original, counterfactual = map(_score, CLEAN)
    return rows.unique("pair", maintain_order=True).select(
        "pair", *CLEAN, (counterfactual - original).alias("gap"), "layout", "mass"
    )


def restored(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The share of the gap, over the `pairs` that have one."""
    moves = _moves(rows, keys)
    shares = ratio(moves, keys, "moved", "gap").drop("moved", "gap")
    counts = moves.group_by(keys).agg(pairs=(pl.col("gap") != 0).sum().cast(pl.Int64)).sort(keys)
    return counts.join(shares, on=keys, how="left", nulls_equal=True, maintain_order="left")


def changes(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    """The mean change of the score, over all pairs."""
    return plain_ratio(_moves(rows, [key]).with_columns(count=1), [key], "moved", "count")


def _moves(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    original, counterfactual = map(_score, CLEAN)
    # The pairs are shuffled, since templates that take turns could otherwise each fill a fold of the jackknife.
    shuffled = np.random.default_rng(0).permutation(rows["pair"].n_unique())
    moved, gap = _score("logits") - original, (counterfactual - original).fill_null(0)
    return rows.select(*keys, replicate=shuffled[rows["pair"].to_numpy()], moved=moved, gap=gap)


def doubts(pairs: pl.DataFrame, metric: str) -> list[str]:
    """Why the shares may mean little."""
    found = []
    if len(faint := pairs.filter(pl.col("mass") < MIN_MASS).sort("mass", "pair")):
        found.append(
            f"The candidates hold only {faint['mass'][0]:.2g} of the probability in pair {faint['pair'][0]}, and under "
            f"{MIN_MASS} in {len(faint):,} of the {len(pairs):,} pairs. Check that their answers begin with a space "
            "where they need one, and that their prompts do not end with one."
        )
    if 0 < (single := int((pairs["original_logits"].list.len() == 1).sum())) < len(pairs):
        found.append(
            f"Of the {len(pairs):,} pairs, {single:,} have one answer and count by its log-probability, and the others "
            "by their logit difference, so the shares mix two measures. Scan the two kinds apart."
        )
    rising, falling = int((pairs["gap"] > 0).sum()), int((pairs["gap"] < 0).sum())
    if not rising + falling and pairs["gap"].count():
        found.append(f"No counterfactual changes the {metric}, so there is nothing to restore.")
    if rising and falling:
        found.append(
            f"The counterfactual raises the {metric} in {rising} pairs and lowers it in {falling}, so they cancel in "
            "the shares. In every pair, begin the answers with the one that the counterfactual should give."
        )
    return found


def _score(column: str) -> pl.Expr:
    """The first answer's logit minus the mean of the others'. A single answer's is its log-probability already."""
    logits = pl.col(column).cast(pl.List(pl.Float64)).list
    return logits.first() - logits.slice(1).list.mean().fill_null(0)
