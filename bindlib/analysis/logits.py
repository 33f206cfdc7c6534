"""Mean logits of the candidates under the patch: by i_P (Figure 13), and with one index varied (Figure 3)."""

import numpy as np
import polars as pl

from bindlib.analysis.effects import CELL, labelled_parts
from bindlib.analysis.intervals import ratio
from bindlib.store.results import Tables
from bindlib.store.runs import Run, as_matrix

PAPER_GROUPS = 20
# The varied index → where the paper holds the two others (Figures 3, 24 and 25).
PAPER_PLACES = {"i_p": {"i_l": 8, "i_r": 16}, "i_l": {"i_p": 6, "i_r": 14}, "i_r": {"i_p": 6, "i_l": 14}}


def fixed_places(varied: str, n: int) -> dict[str, int]:
    """The paper's places, scaled to n groups."""
    return {index: place * n // PAPER_GROUPS for index, place in PAPER_PLACES[varied].items()}


def tabulate(run: Run) -> Tables:
    """Of the plain patch at ℓ. Each row's logits are centred, which leaves their softmax as it was."""
    n, indices = run.spec.design.n_groups, list(CELL)
    lines = [pl.all_horizontal(pl.col(i) == at for i, at in fixed_places(v, n).items()) for v in indices]
    selections = {
        "logits_by_position": (pl.lit(True), ["i_p"]),
        "logits_of_distinct_rows": (pl.col("distinct"), ["i_p"]),
        "logits_interplay": (pl.any_horizontal(lines), indices),
    }
    sums: dict[str, list[pl.DataFrame]] = {name: [] for name in selections}
    for _, patches in labelled_parts(run):
        logits = as_matrix(patches["logits"]).astype(np.float64)
        centred = pl.from_numpy(logits - logits.mean(axis=1, keepdims=True), [str(i) for i in range(n)], orient="row")
        rows = patches.drop("logits").hstack(centred).filter(condition="plain", layer=run.spec.layer)
        for name, (chosen, keys) in selections.items():
            sums[name].append(_sum(rows.filter(chosen), ["replicate", *keys], centred.columns))
    return {
        name: ratio(pl.concat(sums[name]), [*keys, "candidate"], "total", "rows").drop("total")
        for name, (_, keys) in selections.items()
    }


def _sum(rows: pl.DataFrame, keys: list[str], candidates: list[str]) -> pl.DataFrame:
    return (
        rows.group_by(keys)
        .agg(pl.col(candidates).sum(), rows=pl.len().cast(pl.Int64))
        .unpivot(candidates, index=[*keys, "rows"], variable_name="candidate", value_name="total")
        .cast({"candidate": pl.Int32})
    )
