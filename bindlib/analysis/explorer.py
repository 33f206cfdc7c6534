"""A real pair of prompts for each cell of the grid, from the first replicate."""

import polars as pl

from bindlib.analysis.effects import CELL, label
from bindlib.store.results import Tables
from bindlib.store.runs import Run


def tabulate(run: Run) -> Tables:
    """Cells share prompts, so each prompt is stored once, with the target of each of its groups."""
    prompts, patches = next(run.replicates())
    pairs = (
        label(patches)
        .unique(CELL, keep="first")
        .sort(CELL)
        .select(*CELL, "i_query", "original_id", "counterfactual_id", "prediction")
    )
    used = pl.concat([pairs["original_id"], pairs["counterfactual_id"]])
    targets = pl.col("groups").list.eval(pl.element().list.get(run.spec.design.t_entity - 1))
    texts = prompts.filter(pl.col("prompt_id").is_in(used.implode())).select("prompt_id", "text", targets=targets)
    return {"explorer_pairs": pairs, "explorer_prompts": texts}
