"""The difference between two runs' shares. Where they drew the same prompts, their errors largely cancel."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bindlib.analysis.effects import CELL, shares
from bindlib.analysis.intervals import MAX_FOLDS, difference, estimates_in, jackknife
from bindlib.store.results import Tables
from bindlib.store.runs import Run
from bindlib.store.specs import digest


def tabulate(run: Run) -> Tables:
    """Digests of the first replicate's draws: its first prompt's groups, and which prompts meet in which cell."""
    prompts, patches = next(run.replicates())
    pairs = patches.select("original_id", "counterfactual_id", *CELL).drop_nulls("counterfactual_id").unique()
    drawn = {"groups": digest(prompts["groups"][0].to_list()), "pairs": digest(pairs.sort(pl.all()).rows())}
    return {"drawn": pl.DataFrame([drawn | {"has_pairs": len(pairs) > 0}])}


def are_paired(first: pl.DataFrame, second: pl.DataFrame) -> bool:
    """Whether two runs come from the same random draws: the same groups, or other words in the same order."""
    ours, theirs = first.row(0, named=True), second.row(0, named=True)
    return ours["groups"] == theirs["groups"] or (ours["has_pairs"] and ours["pairs"] == theirs["pairs"])


def share_differences(
    first: pl.DataFrame, second: pl.DataFrame, effects: Sequence[str], by: Sequence[str], paired: bool
) -> pl.DataFrame:
    """From two tables of counts, for the groups that both have. `first` and `second` are the two shares."""
    keys = [*by, "effect"]
    both = shares(first, effects, by).join(shares(second, effects, by), on=keys, suffix="_second")
    both = both.sort(*by, pl.col("effect").cast(pl.Enum(effects))).with_row_index("_place")
    jointly = None
    if paired:
        sums = np.stack([_fold_sums(counts, both, on) for counts in (first, second) for on in (keys, by)], axis=1)
        jointly = jackknife(sums[sums.any(axis=(1, 2))], lambda total: total[0] / total[1] - total[2] / total[3])
        # The run with fewer replicates may hold most of the error.
        jointly = jointly._replace(freedom=np.minimum(*(estimates_in(both, side).freedom for side in ("", "_second"))))
    gap = difference(estimates_in(both), estimates_in(both, "_second"), jointly)
    table = both.select(*keys, rows=pl.col("rows") + pl.col("rows_second"), first="value", second="value_second")
    return table.with_columns(**gap.columns())


def _fold_sums(counts: pl.DataFrame, places: pl.DataFrame, on: Sequence[str]) -> np.ndarray:
    """[fold, place]: the counts that match each place in some columns."""
    matched = counts.select("replicate", "count", *on, _all=0).join(places.select("_place", *on, _all=0), ["_all", *on])
    sums = np.zeros((MAX_FOLDS, len(places)))
    np.add.at(
        sums, (matched["replicate"].to_numpy() % MAX_FOLDS, matched["_place"].to_numpy()), matched["count"].to_numpy()
    )
    return sums
