"""Logistic probes (§B): how well a state tells a group's position, on contexts that the probe never saw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from bindlib.analysis.criteria import SITES
from bindlib.analysis.intervals import MIN_REPLICATES, proportion
from bindlib.experiments.probes.states import States, states_of
from bindlib.figures.chart import Panel, labelled, named
from bindlib.figures.maps import Scale, column_map
from bindlib.figures.subplots import arranged, lines, with_levels
from bindlib.figures.theme import shades
from bindlib.figures.views import view_per
from bindlib.store.results import Result, Tables
from bindlib.store.runs import Run
from bindlib.store.specs import ProbeSettings
from bindlib.study.experiment import Analysis, captioned

MAX_FOLDS = 5
TOLERANCE = 1e-3  # on the gradient

_ACCURACY = "held-out accuracy"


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


@captioned(
    "Position probes",
    [Analysis(tabulate, "probes", heavy=True)],
    paper="Figure 22 right",
    category="Representations",
    rank=260,
    default=True,
)
@view_per("model", "task", "t_entity")
def position_probes(group: Sequence[Result]) -> list[Panel]:
    """A multinomial logistic regression reads a group's position from a block's input: at the last token of the group's
    last entity, or at the last token of a prompt that asks about the group. Each state is scored by a probe that never
    saw its context. Whole replicates are held out, in five folds at most, or whole contexts if there are fewer than
    three replicates.

    The panel “all positions” pools them, with 95% intervals over replicates and chance dotted. Each map “n =” gives
    each position's accuracy, with its interval in the hover. A probe shows what can be read from a state, not what the
    model uses.
    """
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
