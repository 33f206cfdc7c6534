"""Figure 22: whether hidden states tell positions apart, by PCA and by probes."""

from collections.abc import Sequence
from dataclasses import replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.states import SITES
from bindlib.figures.chart import Chart, Panel, chart, chart_each, labelled, named
from bindlib.figures.maps import Scale, column_map
from bindlib.figures.subplots import arranged, lines, with_levels
from bindlib.figures.theme import at, facets, shades
from bindlib.store.results import Result

_ACCURACY = "held-out accuracy"


def position_pca(results: Sequence[Result]) -> Chart:
    return chart_each(results, lambda result: [_projection(result, layer) for layer in _layers(result)])


def _layers(result: Result) -> list[int]:
    """A page opens on its first view, so the layer nearest to ℓ, or to the middle, comes first."""
    verdict, layers = result.verdict, result.tables["pca_variance"]["layer"].unique().sort()
    centre = verdict.localized.n_layers // 2 if verdict.layer is None else verdict.layer
    nearest = min(layers, key=lambda layer: abs(layer - centre))
    return [nearest, *(layer for layer in layers if layer != nearest)]


def _projection(result: Result, layer: int) -> Panel:
    variance = result.tables["pca_variance"].filter(layer=layer)
    data = result.tables["pca_points"].join(variance, on=["site", "layer"], maintain_order="left")
    figure, notes = facets(list(SITES.values()), height=380), []
    last = result.design.n_groups - 1
    scale = Scale("position", high=last, step=1 + last // 10)
    for panel, (site, name) in enumerate(SITES.items()):
        points, fitted = data.filter(site=site), variance.row(by_predicate=pl.col("site") == site, named=True)
        scatter = go.Scatter(
            x=points["pc1"].round(3).to_list(),
            y=points["pc2"].round(3).to_list(),
            mode="markers",
            marker={"color": points["position"].to_list(), "coloraxis": scale.add(figure, panel), "opacity": 0.8},
            name=f"{len(points):,} of {fitted['rows']:,} states",
            hovertemplate="position %{marker.color}",
            showlegend=False,
        )
        figure.add_trace(scatter, **at(figure, panel))
        figure.update_xaxes(title=_component(1, fitted["pc1_explained"]), **at(figure, panel))
        figure.update_yaxes(title=_component(2, fitted["pc2_explained"]), **at(figure, panel))
        if fitted["pc1_explained"] is None:
            notes.append(f"At layer {layer} the {name} has the same state in every prompt.")
    return Panel(labelled(result, data), figure, notes=notes, selectors={"layer": str(layer)})


def _component(number: int, explained: float | None) -> str:
    return f"PC {number}" + ("" if explained is None else f" ({explained:.1%} of the variance)")


def position_probes(results: Sequence[Result]) -> Chart:
    return chart(results, _probes, by=("model", "task", "t_entity"))


def _probes(group: Sequence[Result]) -> list[Panel]:
    probed = sorted((r for r in group if "probe_counts" in r.tables), key=lambda r: r.design.n_groups)
    notes = [
        f"n = {result.design.n_groups}: one context leaves none to hold out. Raise replicates."
        for result in group
        if "probe_counts" not in result.tables
    ]
    notes += [
        f"n = {result.design.n_groups}: some probes did not converge. Raise probes.max_iterations."
        for result in probed
        if not result.tables["probe_counts"]["converged"].all()
    ]
    return [_site(probed, site, notes) for site in SITES] if probed else [Panel(pl.DataFrame(), notes=notes)]


def _site(results: Sequence[Result], site: str, notes: Sequence[str]) -> Panel:
    def table(run: str, result: Result, name: str) -> pl.DataFrame:
        rows = labelled(result, result.tables[name].filter(site=site))
        return rows.with_columns(chance=1 / pl.col("n"), series=pl.lit(run))

    runs, sizes = dict(named(results, "n = {n}")), [result.design.n_groups for result in results]
    colours = dict(zip(runs, shades(len(runs)), strict=True))
    pooled = pl.concat(table(*run, "probe_by_layer") for run in runs.items())
    overall = replace(lines("all positions", pooled, "layer", "series", colours, ""), axes=("layer", _ACCURACY))
    chance = {1 / n: "chance" if n == min(sizes) else "" for n in sizes}
    maps = [
        column_map(
            f"{run}, chance {1 / n:.2f}", table(run, result, "probe_by_position"), "layer", "position", Scale(_ACCURACY)
        )
        for (run, result), n in zip(runs.items(), sizes, strict=True)
    ]
    panel = arranged([with_levels(overall, chance, range=[0, 1.03]), *maps], notes=notes)
    return replace(panel, selectors={"site": SITES[site]})
