"""How much of the difference between a pair's two prompts each patch of a scan restores."""

import numpy as np
import polars as pl

from bindlib.analysis.intervals import ratio
from bindlib.store.results import Tables

SITE = ["layer", "position", "head"]
CLEAN = ["original_logits", "counterfactual_logits"]


def tabulate(rows: pl.DataFrame) -> Tables:
    """The share is 0 where a patch changes nothing, and 1 where it gives the counterfactual's logit difference."""
    original, counterfactual = map(_difference, CLEAN)
    moves = rows.select(*SITE, replicate="pair", moved=_difference("logits") - original, gap=counterfactual - original)
    shuffled = np.random.default_rng(0).permutation(rows["pair"].n_unique())  # or a cycle of templates meets the folds
    moves = moves.with_columns(replicate=shuffled[rows["pair"].to_numpy()])
    summary = ratio(moves, SITE, "moved", "gap").drop("moved", "gap")
    counts = moves.group_by(SITE).agg(pairs=(pl.col("gap") != 0).sum().cast(pl.Int64)).sort(SITE)
    return {
        "rows": rows.drop(CLEAN),
        "pairs": rows.unique("pair", maintain_order=True).select("pair", *CLEAN, gap=counterfactual - original),
        "summary": counts.join(summary, on=SITE, how="left", nulls_equal=True, maintain_order="left"),
    }


def doubts(pairs: pl.DataFrame) -> list[str]:
    """Why the shares may mean little."""
    rising, falling = int((pairs["gap"] > 0).sum()), int((pairs["gap"] < 0).sum())
    if not rising + falling:
        return ["No counterfactual changes the logit difference, so there is nothing to restore."]
    if rising and falling:
        return [
            f"The counterfactual raises the logit difference in {rising} pairs and lowers it in {falling}, so they "
            "cancel in the shares. List first, in every pair, the answer that the counterfactual should give."
        ]
    return []


def _difference(column: str) -> pl.Expr:
    """The first answer's logit minus the mean of the others', if there are any."""
    logits = pl.col(column).cast(pl.List(pl.Float64)).list
    return logits.first() - logits.slice(1).list.mean().fill_null(0)
