"""How often PosSwap, LexSwap and RefSwap (§C) move the answer to the group that was swapped in."""

import polars as pl

from bindlib.analysis.effects import CELL, label
from bindlib.analysis.intervals import proportion
from bindlib.store.results import Tables
from bindlib.store.runs import Run


def tabulate(run: Run) -> Tables:
    """`swap_unpatched` is how often the original gives that answer by mistake, with no patch."""
    counts = pl.concat(_count(*replicate) for replicate in run.replicates())
    one_layer = counts.filter(pl.col("layer") == pl.min("layer"))
    return {
        "swap_by_index": proportion(counts, ["swap", "layer", "index"], "moved", "rows"),
        "swap_by_layer": proportion(counts, ["swap", "layer"], "moved", "rows"),
        "swap_unpatched": proportion(one_layer, ["swap"], "mistaken", "rows"),
    }


def _count(prompts: pl.DataFrame, patches: pl.DataFrame) -> pl.DataFrame:
    clean = prompts.select(original_id="prompt_id", clean_answer=pl.col("clean_logits").list.arg_max())
    return (
        label(patches)
        .join(clean, on="original_id")
        .with_columns(swap="condition", index=pl.coalesce(CELL))
        .group_by("replicate", "swap", "layer", "index")
        .agg(
            moved=(pl.col("prediction") == pl.col("index")).sum(),
            mistaken=(pl.col("clean_answer") == pl.col("index")).sum(),
            rows=pl.len(),
        )
    )
