"""The first two principal components of the states at each site and layer (§B)."""

import numpy as np
import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.criteria import SITES
from bindlib.experiments.probes.states import States, states_of
from bindlib.figures.chart import Panel, labelled
from bindlib.figures.maps import Scale
from bindlib.figures.theme import at, facets
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result, Tables
from bindlib.store.runs import Run
from bindlib.study.experiment import Analysis, captioned

MAX_POINTS = 400  # stored per site and layer; the components are fitted on all states


def tabulate(run: Run) -> Tables:
    points, variances = zip(*(_project(states, run) for states in states_of(run)), strict=True)
    return {"pca_points": pl.concat(points), "pca_variance": pl.concat(variances)}


def _project(states: States, run: Run) -> tuple[pl.DataFrame, pl.DataFrame]:
    """States that are all alike, as the last token's are at layer 0, have no variance to explain: null."""
    from sklearn.decomposition import PCA

    components, explained = np.zeros((len(states.labels), 2)), np.full(2, np.nan)
    if np.ptp(states.vectors, axis=0).any():
        pca = PCA(2, svd_solver="randomized", random_state=run.spec.seed % 2**32)
        components = pca.fit_transform(states.vectors.astype(np.float64))
        explained = pca.explained_variance_ratio_
    place = pl.DataFrame({"site": states.site, "layer": states.layer})
    points = states.labels.with_columns(pc1=components[:, 0], pc2=components[:, 1])
    whole_contexts = MAX_POINTS - MAX_POINTS % run.spec.design.n_groups
    variance = place.with_columns(pc1_explained=explained[0], pc2_explained=explained[1], rows=len(points))
    return place.join(points.head(whole_contexts), how="cross"), variance.fill_nan(None)


@captioned(
    "PCA of states",
    [Analysis(tabulate, heavy=True)],
    paper="Figure 22 left",
    category="Representations",
    rank=250,
    default=True,
)
@view_per_run
def position_pca(result: Result) -> list[Panel]:
    """Each point is the input of one block, on a clean run, projected on the first two principal components of all such
    states. The “entity token” is the last token of a group's last entity, coloured by that group's position. The “last
    token” is the prompt's, coloured by the position of the group that is asked about.

    Positions that form separate clusters are easy to tell apart. Overlap in two components does not show that they
    cannot be: the probes test that. The components are fitted anew for each site and layer, and at most 400 points are
    drawn.
    """
    return [_projection(result, layer) for layer in _layers(result)]


def _layers(result: Result) -> list[int]:
    """A page opens on its first view: the layer nearest to ℓ, or to the middle, at which no site is a single dot."""
    verdict, variance = result.verdict, result.tables["pca_variance"]
    layers, constant = variance["layer"].unique().sort(), variance.filter(pl.col("pc1_explained").is_null())["layer"]
    centre = verdict.localized.n_layers // 2 if verdict.layer is None else verdict.layer
    nearest = min(layers, key=lambda layer: (layer in constant, abs(layer - centre)))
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
