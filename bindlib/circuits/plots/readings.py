"""Recorded states and patterns, and the logit lens."""

from dataclasses import replace

import plotly.graph_objects as go
import polars as pl

from bindlib.circuits.plots.notes import exported, notes_of
from bindlib.figures.chart import Chart, Panel, Text, View
from bindlib.figures.maps import Scale, column_map, extent
from bindlib.figures.subplots import Subplot, arranged, lines, overlaid
from bindlib.figures.theme import INK, at, plain
from bindlib.store.results import Tables

MAX_PANELS = 12
_NO_INTERVAL = {"low": pl.lit(None, pl.Float64), "high": pl.lit(None, pl.Float64)}


def states_chart(tables: Tables) -> Chart:
    lengths = _lengths(tables["rows"]).drop("values", "number").rename({"value": "length"})
    return Chart([View({}, states(tables).plot, None, notes_of(tables))], exported(tables, lengths))


def states(tables: Tables) -> Panel:
    """Of the first prompt: each head's pattern, and for any other kind of site the length of each state."""
    rows, tokens = tables["rows"].filter(prompt=0), tables["tokens"]["token"].to_list()
    subplots = []
    for (site,), own in _lengths(rows.filter(pl.col("site") != "pattern")).group_by("site", maintain_order=True):
        table = own.group_by("layer", "position").agg(pl.col("value").pow(2).sum().sqrt()).with_columns(**_NO_INTERVAL)
        scale = Scale("length of the state", 0, extent(table))
        subplots.append(
            _named(column_map(plain(site), table.sort("layer", "position"), "position", "layer", scale), tokens, "x")
        )
    for (layer, head), own in rows.filter(site="pattern").group_by("layer", "head", maintain_order=True):
        table = own.select(query="position", key=pl.int_ranges(len(tokens)), value="values").explode("key", "value")
        scale = Scale("attention weight", colours="Blues")
        subplot = column_map(f"head {layer}.{head}", table.with_columns(**_NO_INTERVAL), "key", "query", scale)
        subplots.append(_named(subplot, tokens, "xy"))
    return arranged(subplots[:MAX_PANELS])


def lens_chart(tables: Tables) -> Chart:
    first = tables["rows"].filter(prompt=0).filter(pl.col("position") == pl.max("position"))
    listed = [
        [str(layer), ", ".join(f"{token!r} {share:.2f}" for token, share in zip(tokens, shares, strict=True))]
        for layer, tokens, shares in first.select("layer", "top_tokens", "top_probabilities").iter_rows()
    ]
    text = Text(["layer", "likeliest tokens of the first prompt"], listed)
    return Chart([View({}, lens(tables).plot, text, notes_of(tables))], exported(tables, tables["summary"]))


def lens(tables: Tables) -> Panel:
    table, measure = tables["summary"].with_columns(series=pl.lit("mean")), tables["about"]["metric"][0]
    count = table["prompts"][0]
    subplot = lines("1 prompt" if count == 1 else f"{count} prompts", table, "layer", "series", {"mean": INK}, measure)
    return arranged([replace(subplot, axes=("layer", measure))])  # the lens patches nothing


def _lengths(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(value=pl.col("values").list.eval(pl.element().pow(2)).list.sum().sqrt().cast(pl.Float64))


def _named(subplot: Subplot, tokens: list[str], axes: str) -> Subplot:
    """With the tokens on some of its axes."""

    def name_tokens(figure: go.Figure, panel: int) -> None:
        places = list(range(len(tokens)))[:: -(-len(tokens) // 40)]
        ticks = {"tickvals": places, "ticktext": [plain(tokens[at].strip() or repr(tokens[at])) for at in places]}
        figure.update_xaxes(ticks, **at(figure, panel))
        if "y" in axes:
            figure.update_yaxes(ticks, autorange="reversed", **at(figure, panel))

    return overlaid(subplot, name_tokens)
