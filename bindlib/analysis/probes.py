"""Logistic probes (§B): how well a state tells a group's position, on contexts that the probe never saw."""

import numpy as np
import polars as pl

from bindlib.analysis.intervals import MIN_REPLICATES, proportion
from bindlib.analysis.states import States, states_of
from bindlib.store.results import Tables
from bindlib.store.runs import Run
from bindlib.store.specs import ProbeSettings

MAX_FOLDS = 5
TOLERANCE = 1e-3  # on the gradient


def tabulate(run: Run, settings: ProbeSettings) -> Tables:
    """No tables if the run has a single context, since none can then be held out."""
    design = run.spec.design
    if len(run.sources) * (design.contexts or design.n_groups) < 2:
        return {}
    counts = pl.concat((_cross_validate(states, settings) for states in states_of(run)), rechunk=True)
    return {
        "probe_counts": counts,
        "probe_by_layer": proportion(counts, ["site", "layer"], "correct", "rows"),
        "probe_by_position": proportion(counts, ["site", "layer", "position"], "correct", "rows"),
    }


def _cross_validate(states: States, settings: ProbeSettings) -> pl.DataFrame:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GroupKFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    labels, positions = states.labels, states.labels["position"].to_numpy()
    unit = ["replicate"] if labels["replicate"].n_unique() >= MIN_REPLICATES else ["replicate", "context"]
    units = labels.select(pl.struct(unit).rank("dense")).to_series()
    classifier = LogisticRegression(
        C=1 / settings.regularization, solver="newton-cg", tol=TOLERANCE, max_iter=settings.max_iterations
    )
    probe = make_pipeline(StandardScaler(), classifier)
    correct, converged = np.zeros(len(labels)), np.zeros(len(labels), bool)
    for train, test in GroupKFold(min(units.n_unique(), MAX_FOLDS)).split(positions, groups=units.to_numpy()):
        probe.fit(states.vectors[train], positions[train])
        correct[test] = _credit(probe.decision_function(states.vectors[test]), positions[test])
        converged[test] = classifier.n_iter_.max() < settings.max_iterations
    return (
        labels.with_columns(site=pl.lit(states.site), layer=states.layer, correct=correct, converged=converged)
        .group_by("replicate", "site", "layer", "position")
        .agg(pl.sum("correct"), rows=pl.len().cast(pl.Int64), converged=pl.all("converged"))
        .sort("replicate", "position")
    )


def _credit(scores: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Ties share the credit. Otherwise identical states, as at layer 0, would "reveal" position 0."""
    best = scores == scores.max(axis=1, keepdims=True)
    return best[np.arange(len(best)), positions] / best.sum(axis=1)
