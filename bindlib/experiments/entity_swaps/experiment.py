"""How often PosSwap, LexSwap and RefSwap (§C) move the answer to the group that was swapped in."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bindlib.analysis.effects import CELL, label
from bindlib.analysis.intervals import proportion
from bindlib.experiments.entity_swaps.design import KINDS
from bindlib.figures.chart import Panel, labelled
from bindlib.figures.labels import target_name
from bindlib.figures.maps import Scale, column_map
from bindlib.figures.subplots import Subplot, arranged, lines, with_levels
from bindlib.figures.theme import COLOURS
from bindlib.figures.views import view_per
from bindlib.store.results import Result, Tables
from bindlib.store.runs import Run
from bindlib.store.specs import Design
from bindlib.study.experiment import Experiment, Settings, captioned
from bindlib.tasks.task import Task

SWAPS = {"PosSwap": "positional", "LexSwap": "lexical", "RefSwap": "reflexive"}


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


@captioned("Entity swaps", [tabulate], paper="Figure 19, Table 2", category="Representations", rank=270)
@view_per("model", "task", "n")
def entity_swaps(group: Sequence[Result]) -> Panel:
    """The counterfactual swaps the queried group with another: whole groups (PosSwap), their query entities (LexSwap)
    or their targets (RefSwap, at the first target). At one layer, the last entity of each of the two groups takes the
    state that the same entity has in the counterfactual. Accuracy is how often the answer then moves to the other
    group, whose position is the index.

    The maps “by index” give it for each layer and index. High accuracy marks the layers in which entity tokens hold
    that signal and the model has yet to read it. The panels “all indices” pool them, with 95% intervals over
    replicates; the dotted line is how often the model gives that answer with no patch.
    """
    ran = [(swap, r) for swap in SWAPS for r in group if swap in r.tables["swap_unpatched"]["swap"]]
    notes = [
        f"{swap} is not shown: it needs a run at {'the first' if swap == 'RefSwap' else 'the last'} target."
        for swap in SWAPS
        if swap not in dict(ran)
    ]
    return arranged([subplot(swap, result) for subplot in (_map, _pooled) for swap, result in ran], len(ran), notes)


def _map(swap: str, result: Result) -> Subplot:
    table = labelled(result, result.tables["swap_by_index"].filter(swap=swap))
    subplot = column_map(f"{swap}, t_entity {result.design.t_entity}", table, "layer", "index", Scale("accuracy"))
    return replace(
        subplot, axes=("patched layer", f"{SWAPS[swap]} index"), heading=f"{swap} by index, {target_name(result)}"
    )


def _pooled(swap: str, result: Result) -> Subplot:
    unpatched = result.tables["swap_unpatched"].filter(swap=swap)["value"].item()
    table = labelled(result, result.tables["swap_by_layer"].filter(swap=swap)).with_columns(unpatched=unpatched)
    subplot = lines("all indices", table, "layer", "swap", {swap: COLOURS[SWAPS[swap]]}, "accuracy")
    return with_levels(replace(subplot, heading=f"{swap}, all indices"), {unpatched: "no patch"}, range=[-0.03, 1.03])


def swaps(plain: Design, entry: Settings, task: Task) -> list[Design]:
    """Table 2's swaps ask for the first entity or the last."""
    return [replace(plain, kind="swaps")] if plain.t_entity in (1, len(task.roles)) else []


EXPERIMENT = Experiment(
    "entity_swaps",
    kinds=KINDS,
    settings={"contexts": 1, "layer_step": 1, "t_entity": ["first", "last"]},
    variants=swaps,
    figures=[entity_swaps],
)
