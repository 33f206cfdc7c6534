"""Which heads carry each mechanism."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.heads import HEAD, MIN_GROUPS
from bindlib.figures.chart import Chart, Panel, Text, chart_each, labelled
from bindlib.figures.maps import around_zero, column_map
from bindlib.figures.subplots import Subplot, arranged
from bindlib.figures.traces import hover
from bindlib.store.results import Result

_SETS = ("top", "random", "top − random")
_UNCONFIRMED = "The top heads are unconfirmed: an interval on half of the replicates takes five in all."


def attention_heads(results: Sequence[Result]) -> Chart:
    return chart_each(results, _heads)


def _heads(result: Result) -> Panel:
    if not result.tables:
        note = f"A head's effect is measured against neutral groups, which takes n of at least {MIN_GROUPS}."
        return Panel(pl.DataFrame(), notes=[note])
    tables = {name: labelled(result, table) for name, table in result.tables.items()}
    effects, attention, text = tables["head_effects"], tables["head_attention"], None
    if (confirmed := tables.get("head_confirmation")) is not None:
        effects = effects.join(result.tables["head_choice"], on=HEAD, how="left", maintain_order="left")
        text = _confirmation(tables["head_choice"], confirmed)
    subplots = [*_maps("effect", effects, "effect (logits)"), *_maps("attention", attention, "attention above neutral")]
    panel = arranged(subplots, notes=[_UNCONFIRMED] if confirmed is None or confirmed["low"].has_nulls() else [])
    held_out = [] if confirmed is None else [confirmed.with_columns(panel=pl.lit("held out"))]
    return replace(panel, data=pl.concat([panel.data, *held_out], how="diagonal_relaxed"), text=text)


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
