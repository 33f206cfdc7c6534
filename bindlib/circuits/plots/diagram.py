"""A circuit by layer and position, and its faithfulness by size."""

import plotly.graph_objects as go
import polars as pl

from bindlib.circuits.plots.notes import exported, notes_of
from bindlib.figures.chart import Chart, Panel, View
from bindlib.figures.maps import around_zero
from bindlib.figures.subplots import Subplot, arranged, lines
from bindlib.figures.theme import INK, SLATE, at, plain
from bindlib.figures.traces import hover
from bindlib.store.results import Tables

MAX_EDGES = 30


def chart(tables: Tables) -> Chart:
    return Chart([View({}, drawn(tables).plot, None, notes_of(tables))], exported(tables, tables["nodes"]))


def drawn(tables: Tables) -> Panel:
    curve = tables["curve"].with_columns(rows="pairs")
    title = f"{curve['pairs'].max()!s} held-out pairs"
    return arranged(
        [_diagram(tables), lines(title, curve, "size", "circuit", {"found": INK, "random": SLATE}, "faithfulness")], 2
    )


def _diagram(tables: Tables) -> Subplot:
    """The strongest edges and their nodes. Nodes of one layer and position stand side by side."""
    edges, positions = tables["edges"].drop_nulls("value").head(MAX_EDGES), tables["positions"]["position"].to_list()
    nodes = tables["nodes"].rename({"exact": "value"}).with_columns(rows="pairs")
    nodes = nodes.filter(pl.col("node").is_in([*edges["sender"], *edges["receiver"], *nodes["node"][:10]]))
    column = pl.Series([positions.index(one) for one in nodes["position"]])
    place = (pl.int_range(pl.len()) + 0.5) / pl.len() - 0.5
    nodes = nodes.with_columns(x=column + 0.8 * place.over("layer", "position"))
    where = {name: (x, y) for name, x, y in nodes.select("node", "x", "layer").iter_rows()}
    where["logits"] = len(positions) - 1, nodes["layer"].to_numpy().max() + 1

    def render(figure: go.Figure, panel: int) -> None:
        here = {"showlegend": False, **at(figure, panel)}
        for sender, receiver, value in edges.select("sender", "receiver", "value").iter_rows():
            x, y = zip(where[sender], where[receiver], strict=True)
            line = {"color": SLATE, "width": 0.5 + 4 * abs(value / (edges["value"][0] or 1))}
            figure.add_scatter(x=x, y=y, mode="lines", line=line, hoverinfo="skip", **here)
        scale = around_zero(f"share of the {tables['about']['metric'][0]} moved", nodes).add(figure, panel)
        figure.add_scatter(
            x=nodes["x"].to_list(),
            y=nodes["layer"].to_list(),
            mode="markers+text",
            text=[plain(name.partition(" at ")[0]) for name in nodes["node"]],
            textposition="top center",
            marker={
                "size": 12,
                "color": nodes["value"].to_list(),
                "coloraxis": scale,
                "line": {"width": 1, "color": INK},
            },
            hovertext=hover(nodes),
            hoverinfo="text",
            **here,
        )
        figure.add_scatter(x=where["logits"][:1], y=where["logits"][1:], mode="text", text=["logits"], **here)
        names = ["all" if one is None else plain(one) for one in positions]
        figure.update_xaxes(tickvals=list(range(len(names))), ticktext=names, **at(figure, panel))

    return Subplot("The circuit", nodes.drop("x"), ("position", "layer"), render)
