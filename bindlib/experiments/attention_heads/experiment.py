"""Which heads carry each mechanism: the effect of patching one head, and where it attends.

The best of many heads looks better than it is. So odd replicates choose the top heads, and even ones measure
them against as many others, drawn at random.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from bindlib.analysis.candidates import apart, candidates_of
from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.intervals import ratio
from bindlib.experiments.attention_heads.design import KINDS
from bindlib.figures.chart import Panel, Text, labelled
from bindlib.figures.maps import around_zero, column_map
from bindlib.figures.stacks import last_token_notes
from bindlib.figures.subplots import Subplot, arranged
from bindlib.figures.traces import hover
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result, Tables
from bindlib.store.runs import Run, as_matrix
from bindlib.store.specs import Design
from bindlib.study.experiment import Experiment, Setting, Settings, captioned
from bindlib.tasks.task import Task

MIN_GROUPS = 5  # three candidates, the original's answer and a neutral group
TOP_HEADS = 5
HEAD = ["mechanism", "layer", "head"]

_SETS = ("top", "random", "top − random")
_UNCONFIRMED = "The top heads are unconfirmed: an interval on half of the replicates takes five in all."


def tabulate(run: Run) -> Tables:
    """No tables without a neutral group, and no confirmation without two replicates and two heads."""
    n, effects, attention = run.spec.design.n_groups, [], []
    for prompts, patches in run.replicates() if n >= MIN_GROUPS else ():
        if not (rows := apart(patches)).is_empty():
            effects.append(_effects(prompts, rows.filter(condition="head"), n))
            attention.append(_attention(rows.filter(condition="attention"), n))
    if not effects:
        return {}
    sums, weights = pl.concat(effects), pl.concat(attention)
    tables = {
        "head_effects": ratio(sums, HEAD, "total", "rows").drop("total"),
        "head_attention": ratio(weights, HEAD, "total", "rows").drop("total"),
    }
    chooses = pl.col("replicate").rank("dense") % 2 == 0
    choice = _choose(sums.filter(chooses), run.spec.seed)
    if not choice.is_empty():
        tables |= {"head_choice": choice, "head_confirmation": _confirm(sums.filter(~chooses), choice)}
    return tables


def _effects(prompts: pl.DataFrame, rows: pl.DataFrame, n: int) -> pl.DataFrame:
    rows = rows.join(prompts.select("clean_logits", original_id="prompt_id"), on="original_id")
    change = as_matrix(rows["logits"]).astype(np.float64) - as_matrix(rows["clean_logits"])
    heads = rows.select("replicate", "layer", head=pl.col("heads").list.first())
    return _totals(heads, candidates_of(rows, n).lifts(change))


def _attention(rows: pl.DataFrame, n: int) -> pl.DataFrame:
    weights = as_matrix(rows["values"]).reshape(len(rows), -1, n)  # [row, head, group]
    lifts = candidates_of(rows, n).lifts(weights.swapaxes(1, 2)).swapaxes(1, 2)  # [row, head, mechanism]
    every_head = pl.int_ranges(weights.shape[1], dtype=pl.Int32).alias("head")
    heads = rows.select("replicate", layer="read_layer").with_columns(every_head).explode("head")
    return _totals(heads, lifts.reshape(-1, len(MECHANISMS)))


def _totals(heads: pl.DataFrame, lifts: np.ndarray) -> pl.DataFrame:
    return (
        heads.with_columns(**dict(zip(MECHANISMS, lifts.T, strict=True)))
        .unpivot(list(MECHANISMS), index=heads.columns, variable_name="mechanism")
        .group_by("replicate", *HEAD, maintain_order=True)
        .agg(total=pl.sum("value"), rows=pl.len().cast(pl.Int64))
    )


def _choose(sums: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Each mechanism's top heads, best first, and as many of the rest."""
    ranked = sums.group_by(HEAD).agg(pl.sum("total")).sort(-pl.col("total"), *HEAD).select(HEAD)
    rng, chosen = np.random.default_rng(seed), []
    for mechanism in MECHANISMS:
        heads = ranked.filter(mechanism=mechanism)
        count = min(TOP_HEADS, len(heads) // 2)
        others = heads[count + rng.permutation(len(heads) - count)[:count]]
        chosen += [
            heads.head(count).with_columns(heads=pl.lit("top")),
            others.with_columns(heads=pl.lit("random")),
        ]
    return pl.concat(chosen)


def _confirm(sums: pl.DataFrame, choice: pl.DataFrame) -> pl.DataFrame:
    """The mean effect of one head of each set, and the difference, which is paired by replicate."""
    chosen, is_top = sums.join(choice, on=HEAD), pl.col("heads") == "top"
    difference = chosen.group_by("replicate", "mechanism").agg(
        heads=pl.lit("top − random"),
        total=pl.when(is_top).then("total").otherwise(-pl.col("total")).sum(),
        rows=pl.col("rows").filter(is_top).sum(),
    )
    both = pl.concat([chosen.select(difference.columns), difference])
    return ratio(both, ["mechanism", "heads"], "total", "rows").drop("total")


@captioned("Attention heads", [tabulate], category="Beyond the paper", rank=330)
@view_per_run
def attention_heads(result: Result) -> Panel:
    """One head's output at the last token is patched from the counterfactual, in the blocks around ℓ. The maps “effect”
    give its effect on each mechanism: the change from the clean run in that candidate's logit, less the mean change of
    the neutral groups, which no mechanism predicts and the original does not ask for. The maps “attention” give the
    head's attention from the last token to the candidate's target, less its mean attention to a neutral one, with the
    last token patched at ℓ or, in an earlier block, at that block's input. No other token is patched, whatever the
    condition's other figures do. Intervals are in the hover.

    Half of the replicates choose each mechanism's five top heads. The table gives their mean effect on the other half,
    beside that of as many other heads drawn at random, with 95% intervals. Heads are patched one at a time, so heads
    that act only together are missed. From block ℓ on, a head can carry the counterfactual's retrieved answer, which
    counts as reflexive here though it is no pointer.
    """
    if not result.tables:
        note = f"A head's effect is measured against neutral groups, which takes n of at least {MIN_GROUPS}."
        return Panel(pl.DataFrame(), notes=[note])
    tables = {name: labelled(result, table) for name, table in result.tables.items()}
    effects, attention, text = tables["head_effects"], tables["head_attention"], None
    if (confirmed := tables.get("head_confirmation")) is not None:
        effects = effects.join(result.tables["head_choice"], on=HEAD, how="left", maintain_order="left")
        text = _confirmation(tables["head_choice"], confirmed)
    subplots = [*_maps("effect", effects, "effect (logits)"), *_maps("attention", attention, "attention above neutral")]
    doubts = [_UNCONFIRMED] if confirmed is None or confirmed["low"].has_nulls() else []
    panel = arranged(subplots, notes=[*last_token_notes(result), *doubts, *_at_the_edge(result)])
    held_out = [] if confirmed is None else [confirmed.with_columns(panel=pl.lit("held out"))]
    return replace(panel, data=pl.concat([panel.data, *held_out], how="diagonal_relaxed"), text=text)


def _at_the_edge(result: Result) -> list[str]:
    """A note on each mechanism whose best head lies in the first or last layer searched, if the model has more."""
    effects, notes = result.tables["head_effects"], []
    searched = effects["layer"].unique().sort().to_list()
    edges = {searched[0], searched[-1]} - {0, result.verdict.localized.n_layers - 1}
    ranked = result.tables.get("head_choice", effects.sort("value", descending=True))
    for name in MECHANISMS:
        layer, head = ranked.filter(mechanism=name).select("layer", "head").row(0)
        if layer in edges:
            notes.append(
                f"The top {name} head, L{layer} H{head}, lies at the edge of the layers that were searched, "
                f"{searched[0]} to {searched[-1]}. A stronger one may lie beyond: raise this experiment's radius."
            )
    return notes


def _maps(measure: str, table: pl.DataFrame, unit: str) -> list[Subplot]:
    scale = around_zero(unit, table)
    return [
        column_map(f"{name}: {measure}", table.filter(mechanism=name), "head", "layer", scale) for name in MECHANISMS
    ]


def _confirmation(choice: pl.DataFrame, confirmed: pl.DataFrame) -> Text:
    rows = []
    for name in MECHANISMS:
        top = choice.filter(mechanism=name, heads="top").select("layer", "head").rows()
        effects = [hover(confirmed.filter(mechanism=name, heads=heads), count=None)[0] for heads in _SETS]
        rows.append([name, ", ".join(f"L{layer} H{head}" for layer, head in top), *effects])
    return Text(["Mechanism", "Top heads (L: layer, H: head)", *(f"Held-out effect: {s}" for s in _SETS)], rows)


def around(plain: Design, entry: Settings, task: Task) -> list[Design]:
    return [replace(plain, kind="heads", shifts=tuple(range(-entry["radius"], entry["radius"] + 1)))]


EXPERIMENT = Experiment(
    "attention_heads",
    kinds=KINDS,
    settings={"contexts": 3, "radius": Setting(2, Annotated[int, Field(ge=0, le=200)])},
    variants=around,
    figures=[attention_heads],
)
