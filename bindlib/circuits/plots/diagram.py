"""A circuit by layer and position, and its faithfulness by size."""

from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np
import plotly.graph_objects as go
import polars as pl
from plotly.colors import sample_colorscale

from bindlib.circuits.plots.notes import estimates, exported, notes_of, ranked
from bindlib.figures.chart import Chart, Panel, Text, View
from bindlib.figures.maps import around_zero
from bindlib.figures.subplots import Subplot, arranged, laid_out, lines, points, with_levels
from bindlib.figures.theme import INK, MAGENTA, SLATE, TEAL, at, plain
from bindlib.figures.traces import hover, legend_entry
from bindlib.store.results import Tables

MAX_NODES, MAX_EDGES, MAX_TEMPLATES = 20, 30, 40  # of those that are drawn
_INPUTS = {
    "query": ("to a query", MAGENTA),
    "key": ("to a key", "#d4a000"),
    "value": ("to a value", TEAL),
    "mlp": ("to an MLP", "#9aa3ad"),
    "logits": ("to the logits", INK),
}
_ROW = 34  # pixels for a layer
_BOW = 0.25  # how far an edge bends aside, so that it does not run through the nodes between its ends

Places = Mapping[str, tuple[float, int]]


def chart(tables: Tables) -> Chart:
    nodes, edges, notes = tables["nodes"], tables["edges"], notes_of(tables)
    exact = estimates(nodes.rename({"exact": "value"}))
    of_nodes = ranked(
        {"Node": nodes["node"], "Estimate": estimates(nodes.select(value="estimate")), "Exact share": exact}
    )
    ends = {"Sender": edges["sender"], "Receiver": edges["receiver"], "Input": edges["input"]}
    views = {
        "circuit": (diagram(tables).plot, of_nodes),
        "faithfulness": (curve(tables).plot, _curve_in_words(tables["curve"])),
        "paths": (None, ranked(ends | {"Share": estimates(edges)})),
    }
    parts = (
        tables[name].select(pl.lit(name).alias("table"), pl.all()) for name in ("nodes", "edges", "curve", "templates")
    )
    return Chart(
        [View({"shows": name}, plot, text, notes) for name, (plot, text) in views.items()],
        exported(tables, pl.concat(parts, how="diagonal_relaxed")),
    )


def curve(tables: Tables) -> Panel:
    table = tables["curve"].with_columns(rows="pairs")
    largest = tables["templates"].filter(pl.col("size") == pl.max("size"), circuit="found")
    largest = largest.sort("pairs", descending=True, maintain_order=True).head(MAX_TEMPLATES)
    largest = largest.with_columns(pl.Series("template", list(map(plain, largest["template"]))), rows="pairs")
    by_size = lines("By size", table, "size", "circuit", {"found": INK, "random": MAGENTA}, "faithfulness")
    title = f"By template, with {table['size'].max()!s} nodes"
    by_template = points(title, largest, "template", ("template", "faithfulness"), signed=True)
    return arranged([with_levels(by_size, {1: "whole model"}), with_levels(by_template, {1: ""})], 2)


def diagram(tables: Tables) -> Panel:
    measure = f"share of the {tables['about']['metric'][0]} moved"
    return graph(tables["nodes"].rename({"exact": "value"}), tables["edges"], tables["positions"], measure)


def graph(nodes: pl.DataFrame, edges: pl.DataFrame, listed: pl.DataFrame, measure: str) -> Panel:
    """The strongest nodes, and the strongest edges between them. `listed` has the positions, in their order."""
    nodes = nodes.head(MAX_NODES).with_columns(rows="pairs")
    ends = [*nodes["node"], "logits"]
    edges = edges.drop_nulls("value").filter(pl.col("sender").is_in(ends), pl.col("receiver").is_in(ends))
    positions = [one for one in listed.iter_rows(named=True) if one["position"] in nodes["position"].to_list()]
    layers = sorted(set(nodes["layer"]))
    places, borders = _places(nodes, [one["position"] for one in positions], layers)

    def render(figure: go.Figure, panel: int) -> None:
        _add_edges(figure, edges.head(MAX_EDGES), places)
        _add_nodes(figure, nodes, places, measure)
        for border in borders[1:-1]:
            figure.add_vline(border, line={"color": "#d5dae0", "width": 1}, layer="below")
        middles = [(left + right) / 2 for left, right in pairwise(borders)]
        figure.update_xaxes(tickvals=middles, ticktext=list(map(_name, positions)), range=[0, borders[-1]])
        rows = {"tickvals": list(range(len(layers))), "ticktext": list(map(str, layers))}
        figure.update_yaxes(rows, range=[-0.6, len(layers) + 0.6], **at(figure, panel))

    panel = arranged([Subplot("The circuit", nodes, ("position, with the first pair's token", "layer"), render)])
    assert panel.plot is not None
    return laid_out(panel, meta=panel.plot.layout.meta | {"height": max(240, _ROW * (len(layers) + 1))})


def _places(nodes: pl.DataFrame, positions: list[object], layers: list[int]) -> tuple[Places, list[float]]:
    """Each node's, and the borders of the positions' columns. A column is as wide as its most crowded layer."""
    cells = nodes.sort("head", nulls_last=True).partition_by("position", "layer", as_dict=True)
    widths = [max(2, *(len(some) for (at_, _), some in cells.items() if at_ == position)) for position in positions]
    borders = [0.0, *accumulate(width + 0.4 for width in widths)]
    places = {"logits": ((borders[-2] + borders[-1]) / 2, len(layers))}
    for (position, layer), some in cells.items():
        left, right = borders[(column := positions.index(position)) : column + 2]
        for place, name in enumerate(some["node"]):
            places[name] = left + (right - left) * (place + 0.5) / len(some), layers.index(layer)
    return places, borders


def _add_edges(figure: go.Figure, edges: pl.DataFrame, places: Places) -> None:
    """The weakest lie lowest. One that works against the answer is dotted."""
    strongest, along = abs(edges["value"][0] or 1) if len(edges) else 1, np.linspace(0, 1, 15)
    for name, (label, colour) in _INPUTS.items():
        if name in edges["input"]:
            figure.add_scatter(x=[None], y=[None], mode="lines", line_color=colour, **legend_entry(figure, label))
    for edge, text in zip(edges.reverse().iter_rows(named=True), hover(edges.reverse(), "pairs"), strict=True):
        (x0, y0), (x1, y1), (label, colour) = places[edge["sender"]], places[edge["receiver"]], _INPUTS[edge["input"]]
        bow = _BOW * np.sin(np.pi * along)
        line = {"width": 0.7 + 4 * abs(edge["value"]) / strongest, "dash": "dot" if edge["value"] < 0 else "solid"}
        figure.add_scatter(
            x=(x0 + (x1 - x0) * along + bow * min(2, y1 - y0) * (x0 == x1)).tolist(),
            y=(y0 + (y1 - y0) * along + 2 * bow * (x0 != x1)).tolist(),
            mode="lines",
            line=line | {"color": colour},
            opacity=0.75,
            hovertext=f"{plain(edge['sender'])} → {plain(edge['receiver'])}: {text}",
            hoverinfo="text",
            **legend_entry(figure, label),
        )


def _add_nodes(figure: go.Figure, nodes: pl.DataFrame, places: Places, measure: str) -> None:
    """Each is a box that grows with the type. A point under it gives its hover and the colour bar."""
    scale, values = around_zero(measure, nodes), nodes["value"].fill_null(0)
    x, y = zip(*(places[name] for name in nodes["node"]), strict=True)
    texts = [f"{plain(name)}: {text}" for name, text in zip(nodes["node"], hover(nodes, "pairs"), strict=True)]
    marker = {"color": values.to_list(), "coloraxis": scale.add(figure, 0), "size": 8}
    figure.add_scatter(x=x, y=y, mode="markers", marker=marker, hovertext=texts, hoverinfo="text", showlegend=False)
    box = {"bordercolor": SLATE, "borderwidth": 1, "borderpad": 2}
    for name, share in zip(nodes["node"], values / scale.high, strict=True):
        fill = {
            "bgcolor": sample_colorscale("RdBu_r", (1 + share) / 2)[0],
            "font_color": "white" if abs(share) > 0.6 else INK,
        }
        figure.add_annotation(
            x=places[name][0], y=places[name][1], text=plain(name.partition(" at ")[0]), **box, **fill
        )
    figure.add_annotation(x=places["logits"][0], y=places["logits"][1], text="logits", bgcolor="white", **box)


def _name(position: dict[str, object]) -> str:
    if position["position"] is None:
        return "all"
    return plain(f"{position['position']} (“{str(position['token']).strip()}”)")


def _curve_in_words(table: pl.DataFrame) -> Text:
    found, random = (table.filter(circuit=name).sort("size") for name in ("found", "random"))
    columns = [found["size"], found["heads"], estimates(found), estimates(random) or [""] * len(found)]
    header = ["Nodes", "Heads among them", "Faithfulness [95% interval]", "Of as many random heads"]
    return Text(header, [list(map(str, row)) for row in zip(*columns, strict=True)])
