"""One real pair to illustrate the mechanisms, chosen by its indices and never by its outcome."""

import numpy as np
import polars as pl

from bindlib.analysis.effects import label
from bindlib.store.results import Tables
from bindlib.store.runs import Run, softmax


def tabulate(run: Run) -> Tables:
    """The first pair that tells the mechanisms apart, of those with i_P nearest the middle; or no tables."""
    n, role = run.spec.design.n_groups, run.spec.design.t_entity - 1
    for prompts, patches in run.replicates():
        rows = label(patches).filter("distinct")
        if rows.is_empty():
            continue
        pair = rows.sort((pl.col("i_p") - n // 2).abs(), "original_id", "counterfactual_id").head(1)
        original, counterfactual = (
            prompts.row(by_predicate=pl.col("prompt_id") == pair[name].item(), named=True)
            for name in ("original_id", "counterfactual_id")
        )
        answers = {
            "group": range(n),
            "target": [group[role] for group in original["groups"]],
            "before": softmax(np.array(original["clean_logits"])),
            "after": softmax(pair["logits"].item().to_numpy()),
        }
        described = pair.select("replicate", "layer", "i_p", "i_l", "i_r", "i_query", "prediction", "effect")
        texts = {"original": pl.lit(original["text"]), "counterfactual": pl.lit(counterfactual["text"])}
        return {"example_pair": described.with_columns(**texts), "example_answers": pl.DataFrame(answers)}
    return {}
