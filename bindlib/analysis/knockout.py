"""Accuracy under each attention knockout of §C, and the smallest window of layers that works.

The best of many windows looks better than it is. So half of each replicate's contexts, which are drawn
independently, choose a window, and the other half measure it.
"""

import polars as pl

from bindlib.analysis.effects import label
from bindlib.analysis.intervals import difference, estimates_in, proportion, ratio
from bindlib.store.results import Tables
from bindlib.store.runs import Run

ENOUGH = 0.8  # of a path's largest drop in accuracy
WINDOW = ["path", "first_layer", "last_layer"]


def tabulate(run: Run) -> Tables:
    counts = pl.concat(_count(*replicate) for replicate in run.replicates())
    whole_model = pl.col("last_layer") - pl.col("first_layer") == pl.max("last_layer")
    held_out = counts.filter("held_out").join(_smallest_windows(counts.filter(~pl.col("held_out"))), on=WINDOW)
    return {
        "knockout_accuracy": proportion(counts, WINDOW, "correct", "rows"),
        "knockout_clean": proportion(counts.filter(whole_model), ["path"], "clean", "rows"),
        "knockout_smallest": _drops(held_out).with_columns(works=pl.col("low") > 0),
    }


def _drops(counts: pl.DataFrame) -> pl.DataFrame:
    lost = ratio(counts, WINDOW, "lost", "rows")
    clean, cut = (estimates_in(proportion(counts, WINDOW, right, "rows")) for right in ("clean", "correct"))
    return lost.with_columns(**difference(clean, cut, estimates_in(lost)).columns())


def _count(prompts: pl.DataFrame, patches: pl.DataFrame) -> pl.DataFrame:
    return (
        label(patches)
        .join(prompts.select(original_id="prompt_id", clean="correct"), on="original_id")
        .group_by(
            "replicate",
            path="condition",
            first_layer="cut_from",
            last_layer=pl.col("cut_to") - 1,
            held_out=(pl.col("replicate") + pl.col("original_id")) % 2 == 1,
        )
        .agg(pl.sum("clean"), correct=(pl.col("prediction") == pl.col("i_query")).sum(), rows=pl.len())
        .cast({"clean": pl.Int64, "correct": pl.Int64})
        .with_columns(lost=pl.col("clean") - pl.col("correct"))
    )


def _smallest_windows(counts: pl.DataFrame) -> pl.DataFrame:
    """Per path on which any window lowers accuracy. A tie goes to the most harmful, then the first."""
    lost = pl.col("lost")
    return (
        counts.group_by(WINDOW)
        .agg(lost.sum())
        .filter(lost > 0, lost >= ENOUGH * lost.max().over("path"))
        .sort(pl.col("last_layer") - pl.col("first_layer"), -lost, "first_layer")
        .unique("path", keep="first")
        .select(WINDOW)
    )
