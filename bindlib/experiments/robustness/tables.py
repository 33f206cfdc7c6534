"""The checks of three claims, under every combination of the analyst's choices."""

from contextlib import suppress
from itertools import product

import polars as pl

from bindlib.analysis.checks import UntestableError
from bindlib.analysis.effects import LEXICAL_OR_REFLEXIVE, NO_EFFECT, label, tokens_name
from bindlib.analysis.robustness import AND, VARIED
from bindlib.store.results import Tables
from bindlib.store.runs import Run

# The first of each is what every other figure does.
KEPT = {"all rows": pl.lit(True), "both prompts right": pl.col("both_right")}
COUNTED = {"distinct indices": pl.col("distinct"), "the authors' count": pl.col("effect") != NO_EFFECT}


def tabulate(run: Run) -> Tables:
    """A row per check and combination. `choices` names what differs from the other figures, and is empty for them."""
    counts, n = pl.concat(_count(*replicate) for replicate in run.replicates()), run.spec.design.n_groups
    usual, rows = [layer_name(0), tokens_name(run.spec.prompting.offsets), next(iter(KEPT)), next(iter(COUNTED))], []
    for (tokens, layer), patched in counts.group_by("tokens", "layer", maintain_order=True):
        for kept, counted in product(KEPT, COUNTED):
            shift = layer - run.spec.layer
            choices = [layer_name(shift), tokens, kept, counted]
            where = {"layer": layer, "shift": shift, "tokens": tokens, "kept": kept, "counted": counted}
            where["choices"] = AND.join(choice for choice in choices if choice not in usual)
            rows += [where | row for row in _checks(patched.filter(KEPT[kept], COUNTED[counted]), n)]
    return {"robustness": pl.DataFrame(rows).fill_nan(None)} if rows else {}


def layer_name(shift: int) -> str:
    return f"ℓ{shift:+d}".replace("-", "−") if shift else "ℓ"


def _count(prompts: pl.DataFrame, patches: pl.DataFrame) -> pl.DataFrame:
    """Of the rows that the authors draw: i_L may equal i_R, and such a row's answer is lexical."""
    right = prompts.filter("correct")["prompt_id"].implode()
    return (
        label(patches.drop_nulls("counterfactual_id"))
        .filter(pl.col("distinct") | (pl.col("agreeing") == LEXICAL_OR_REFLEXIVE))
        .group_by(
            "replicate",
            "layer",
            "positions",
            "i_p",
            "distinct",
            pl.col("effect").replace(LEXICAL_OR_REFLEXIVE, "lexical"),
            both_right=pl.col("original_id").is_in(right) & pl.col("counterfactual_id").is_in(right),
            maintain_order=True,
        )
        .agg(count=pl.len().cast(pl.Int64))
        .with_columns(tokens=pl.col("positions").map_elements(lambda offsets: tokens_name(tuple(offsets)), pl.String))
    )


def _checks(counts: pl.DataFrame, n: int) -> list[dict[str, object]]:
    rows = []
    for claim, checks_of in VARIED.items():
        with suppress(UntestableError):
            rows += [
                {"claim": claim, **check.row(), "rows_kept": counts["count"].sum()} for check in checks_of(counts, n)
            ]
    return rows
