"""From the plots that a figure draws to those that a reader sees: one scale, symbols, hovers and a layout."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import plotly.graph_objects as go

from bindlib.figures.labels import with_subscripts
from bindlib.figures.layout import Plot, fitted, panels_of, title_of
from bindlib.figures.scales import fix_scales


def finished(figures: Sequence[go.Figure]) -> list[Plot]:
    """The views of one figure."""
    plots = [json.loads(figure.to_json()) for figure in figures]
    fix_scales(plots)
    plots = [_with_hovers(reworded(plot, with_subscripts)) if panels_of(plot) else plot for plot in plots]
    return [plot | {"layout": fitted(plot)} for plot in plots]


def on_its_own(figure: go.Figure) -> go.Figure:
    """For a notebook."""
    return go.Figure(finished([figure])[0])


def _with_hovers(plot: Plot) -> Plot:
    """Plotly shows a point's place and its series as bare values. Here each follows its axis's or legend's title."""
    layout = plot["layout"]

    def titled(part: dict[str, Any], value: str) -> str:
        return ": ".join(filter(None, [title_of(part), value]))

    def template(trace: dict[str, Any]) -> str:
        shown = trace["hoverinfo"].split("+")
        axes = {letter: layout[f"{letter}axis{trace.get(f'{letter}axis', letter)[1:]}"] for letter in "xy"}
        lines = [titled(axis, f"%{{{letter}}}") for letter, axis in axes.items() if letter in shown]
        series = titled(layout.get("legend", {}), "%{fullData.name}") if "name" in shown else ""
        return "<br>".join([*lines, "%{hovertext}"]) + f"<extra>{series}</extra>"

    traces = [
        trace | {"hovertemplate": template(trace)} if {"hovertext", "hoverinfo"} <= trace.keys() else trace
        for trace in plot["data"]
    ]
    return plot | {"data": traces}


def reworded(plot: Plot, change: Callable[[str], str]) -> Plot:
    """With every title, tick and entry of the legend changed."""

    def within(part: Any, key: str) -> Any:
        if isinstance(part, dict):
            return {name: within(item, name) for name, item in part.items()}
        if isinstance(part, list):
            return [within(item, key) for item in part]
        return change(part) if isinstance(part, str) and key in ("text", "ticktext") else part

    traces = [trace | {"name": change(trace["name"])} if "name" in trace else trace for trace in plot["data"]]
    return {"data": traces, "layout": within(plot["layout"], "")}
