"""Effects by layer, the evidence that chose ℓ, and the layers after it."""

from collections.abc import Sequence

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.localization import RETRIEVAL_RISE
from bindlib.figures.chart import Chart, Panel, chart, condition_of, labelled, named
from bindlib.figures.labels import joined
from bindlib.figures.stacks import Site, by_position, stack
from bindlib.figures.subplots import Subplot, arranged, lines, overlaid, with_levels
from bindlib.figures.theme import INK, MAGENTA, at
from bindlib.figures.traces import legend_entry
from bindlib.store.results import Result


def layer_sweep(results: Sequence[Result]) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        return arranged([subplot for run in named(group) for subplot in _sweep(*run)], columns=2)

    return chart(results, render)


def _sweep(name: str, result: Result) -> list[Subplot]:
    site = Site(result, shift=None)
    by_index = site.shares(["i_p", "layer"])
    places = {"first": 0, "middle": site.n // 2, "last": site.n - 1}
    tables = {f"{word} group, i_P = {i_p}": by_index.filter(i_p=i_p) for word, i_p in places.items()}
    tables["all i_P"] = site.shares(["layer"])
    subplots = [stack(joined(title, name), table, "layer") for title, table in tables.items()]
    if result.verdict.rises:
        subplots.append(_evidence(name, result))
    layer = result.verdict.layer
    return subplots if layer is None else [_marked(subplot, layer) for subplot in subplots]


def _evidence(name: str, result: Result) -> Subplot:
    """From the gate's own sweep."""
    series, rises = "an absent answer", pl.DataFrame(result.verdict.rises)
    table = labelled(result, rises).with_columns(rises["n"], series=pl.lit(series))
    title = joined(f"where retrieval begins, at n = {rises['n'][0]}", name)
    subplot = lines(title, table, "layer", "series", {series: MAGENTA}, "rise of its logit")
    return with_levels(subplot, {RETRIEVAL_RISE: "retrieval"})


def _marked(subplot: Subplot, layer: int) -> Subplot:
    def render(figure: go.Figure, panel: int) -> None:
        top = max(1, *subplot.data["value"])
        figure.add_scatter(
            x=[layer - 0.5, layer - 0.5, layer + 0.5, layer + 0.5],
            y=[0, top, top, 0],
            mode="lines",
            line={"color": INK, "width": 3},
            hoverinfo="skip",
            **legend_entry(figure, f"ℓ = {layer}"),
            **at(figure, panel),
        )

    return overlaid(subplot, render)


def after_retrieval(results: Sequence[Result]) -> Chart:
    """The grid gives ℓ for comparison, in the conditions that were also patched later."""
    later = [result for result in results if result.experiment != "grid"]
    conditions = [condition_of(result) for result in later]
    grids = [result for result in results if result.experiment == "grid" and condition_of(result) in conditions]

    def render(group: Sequence[Result]) -> Panel:
        runs = [
            run
            for at_layer in (True, False)
            for run in named([result for result in group if (result.experiment == "grid") == at_layer])
        ]
        sites = [(name, Site(result, shift=shift)) for name, result in runs for shift in result.design.shifts]
        return arranged([by_position(joined(site.layer_name, name), site) for name, site in sites])

    return chart([*grids, *later], render)
