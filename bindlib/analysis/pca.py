"""The first two principal components of the states at each site and layer (§B)."""

import numpy as np
import polars as pl

from bindlib.analysis.states import States, states_of
from bindlib.store.results import Tables
from bindlib.store.runs import Run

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
