"""A real pair of prompts for each cell of the grid, from the first replicate."""

import re
from collections.abc import Sequence

import polars as pl

from bindlib.analysis.effects import CELL, label
from bindlib.store.results import Tables
from bindlib.store.runs import Run


def tabulate(run: Run) -> Tables:
    """Cells share prompts, so each prompt is stored once, with the target and the span of each of its groups."""
    prompts, patches = next(run.replicates())
    pairs = (
        label(patches)
        .unique(CELL, keep="first")
        .sort(CELL)
        .select(*CELL, "i_query", "original_id", "counterfactual_id", "prediction")
    )
    used = pl.concat([pairs["original_id"], pairs["counterfactual_id"]])
    prompts = prompts.filter(pl.col("prompt_id").is_in(used.implode()))
    targets = pl.col("groups").list.eval(pl.element().list.get(run.spec.design.t_entity - 1))
    spans = pl.Series([spans_of(*prompt) for prompt in prompts.select("text", "groups").rows()])
    return {
        "explorer_pairs": pairs,
        "explorer_prompts": prompts.select("prompt_id", "text", targets=targets, spans=spans),
    }


def spans_of(text: str, groups: Sequence[Sequence[str]]) -> list[list[int]]:
    """Where each group runs, from its first entity to its last. A word such as "A" may also stand before the list."""
    spans, end = [], 0
    for group in groups:
        # The first entity is not met again before the last. If no such run is of whole words, any will do.
        first, *others = map(re.escape, group)
        runs = (
            re.compile(
                f"{edge}{first}{edge}"
                + "".join(f"(?:(?!{edge}{first}{edge}).)*?{edge}{word}{edge}" for word in others),
                re.DOTALL,
            )
            for edge in (r"\b", "")
        )
        found = next(filter(None, (run.search(text, end) for run in runs)), None)
        start, end = found.span() if found else (end, end)
        spans.append([start, end])
    return spans
