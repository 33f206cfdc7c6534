"""The heat map of a scan."""

from collections.abc import Sequence
from dataclasses import replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.scan import doubts
from bindlib.figures.chart import Chart, Panel, View
from bindlib.figures.maps import Scale, around_zero, column_map
from bindlib.figures.subplots import arranged, lines, overlaid
from bindlib.figures.theme import INK, at, plain
from bindlib.store.results import Tables

_SHARE = "share of the logit difference restored"


def scan(tables: Tables, tokens: Sequence[str], about: dict[str, str]) -> Chart:
    """`tokens` are those of the first original. Heads at several positions get a view for each."""
    summary = tables["summary"].select(*(pl.lit(value).alias(name) for name, value in about.items()), pl.all())
    notes = [", ".join(f"{name} {value}" for name, value in about.items()) + ".", *doubts(tables["pairs"])]
    by_head, scale = summary["head"].is_not_null().any(), around_zero(_SHARE, summary)
    is_split = by_head and summary["position"].n_unique() > 1
    views = []
    for table in summary.partition_by("position", maintain_order=True) if is_split else [summary]:
        panel = _map(table, "head" if by_head else "position", tokens, scale)
        selectors = {"position": str(table["position"][0])} if is_split else {}
        views.append(View(selectors, panel.plot, None, [*notes, *panel.notes]))
    return Chart(views, summary)


def _map(table: pl.DataFrame, x: str, tokens: Sequence[str], scale: Scale) -> Panel:
    table, title = table.with_columns(rows="pairs"), f"{table['pairs'].max()!s} pairs"
    if x == "position" and table[x].n_unique() == 1:
        return arranged([lines(title, table, "layer", "site", {table["site"][0]: INK}, _SHARE)])

    def name_tokens(figure: go.Figure, panel: int) -> None:
        places = [place for place in table[x].unique().sort() if -len(tokens) <= place < len(tokens)]
        names = [f"{plain(tokens[place].strip() or repr(tokens[place]))} ({place})" for place in places]
        step = -(-len(places) // 40) or 1
        figure.update_xaxes(tickvals=places[::step], ticktext=names[::step], **at(figure, panel))

    subplot = column_map(title, table, x, "layer", scale)
    if x == "position":
        subplot = replace(overlaid(subplot, name_tokens), axes=("position, with the first original's token", "layer"))
    return arranged([subplot])
