from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bindlib.experiments.probes import classifiers as probes
from bindlib.experiments.probes import pca, states
from bindlib.experiments.probes.classifiers import position_probes
from bindlib.experiments.probes.pca import position_pca
from bindlib.store.specs import Design, ProbeSettings
from tests.scripted import one_hot, result, scripted_run, verdict

N = 4


def design(contexts=8):
    return Design("states", N, 2, contexts=contexts, layer_step=4)


def ends_stand_out(patches, rng):
    """At layer 4 entity tokens encode the first and last position. At layer 0 the last token is constant."""
    values = rng.normal(size=(len(patches), 6))
    encodes = patches.select((pl.col("condition") == "entity") & (pl.col("read_layer") == 4)).to_numpy()
    values[:, :2] += 12 * encodes * one_hot(patches["i_p"], N)[:, [0, -1]]
    values[patches.select((pl.col("condition") == "last") & (pl.col("read_layer") == 0)).to_series()] = 0.3
    return {"values": values}


@pytest.fixture(scope="module")
def run():
    return scripted_run(design(), ends_stand_out, replicates=6)


@pytest.fixture(scope="module")
def probed(run):
    return probes.tabulate(run, ProbeSettings())


def test_probes_read_only_the_positions_that_were_planted(probed):
    planted = probed["probe_by_position"].filter(site="entity", layer=4)["value"].to_numpy()
    assert planted[[0, -1]] == pytest.approx(1, abs=0.03)
    assert planted[1:-1].mean() == pytest.approx(0.5, abs=0.15)
    noise = probed["probe_by_layer"].filter(site="last", layer=4)
    assert noise["value"].item() == pytest.approx(1 / N, abs=0.1)
    assert probed["probe_counts"]["converged"].all()


def test_identical_states_score_chance_at_every_position(probed):
    assert probed["probe_by_position"].filter(site="last", layer=0)["value"].to_list() == [1 / N] * N


def test_a_code_that_holds_only_within_a_replicate_is_not_learned():
    def private_code(patches, rng):
        return {"values": one_hot(patches["i_p"], N) @ rng.normal(size=(N, 40))}

    tables = probes.tabulate(scripted_run(design(3), private_code, replicates=6), ProbeSettings())
    assert tables["probe_by_layer"]["value"].max() < 0.6  # a split by rows would score 1


def test_two_replicates_are_split_by_context_and_one_context_is_not_probed():
    few = probes.tabulate(scripted_run(design(), ends_stand_out, replicates=2), ProbeSettings())
    assert few["probe_by_position"].filter(site="entity", layer=4, position=0)["value"].item() == 1
    assert few["probe_by_layer"]["low"].is_null().all()
    single = scripted_run(design(1), ends_stand_out, replicates=1)
    (view,) = position_probes([result("probes", single, probes.tabulate(single, ProbeSettings()))]).views
    assert view.plot is None and "none to hold out" in view.notes[-1]


def test_reading_one_layer_at_a_time_gives_the_same_states(run, monkeypatch):
    at_once = list(states.states_of(run))
    monkeypatch.setattr(states, "BYTES_IN_MEMORY", 1)
    for first, second in zip(at_once, states.states_of(run), strict=True):
        assert (first.site, first.layer) == (second.site, second.layer)
        assert np.array_equal(first.vectors, second.vectors) and first.labels.equals(second.labels)


def test_two_components_hold_the_planted_variance_and_few_points_are_kept(run, monkeypatch):
    monkeypatch.setattr(pca, "MAX_POINTS", 30)
    tables = pca.tabulate(run)
    planted = tables["pca_variance"].filter(site="entity", layer=4).row(0, named=True)
    assert planted["pc1_explained"] + planted["pc2_explained"] == pytest.approx(56 / 60, abs=0.02)
    assert planted["rows"] == 6 * 8 * N and len(tables["pca_points"].filter(site="entity", layer=4)) == 28
    views = position_pca([result("probes", run, tables)]).views
    assert [view.selectors["layer"] for view in views] == ["4", "0"]
    assert "same state in every prompt" in views[1].notes[-1]
    early = replace(result("probes", run, tables), verdict=verdict(layer=1))
    assert position_pca([early]).views[0].selectors["layer"] == "4"  # layer 0 is nearer, and is a single dot


@pytest.mark.filterwarnings("ignore:newton-cg failed to converge")
def test_the_probes_figure_gives_chance_and_says_when_a_probe_did_not_converge(run):
    stopped = probes.tabulate(run, ProbeSettings(max_iterations=1))
    figure = position_probes([result("probes", run, stopped)])
    assert [view.selectors["site"] for view in figure.views] == ["entity token", "last token"]
    assert figure.data["chance"].unique().to_list() == [1 / N]
    assert "did not converge" in figure.views[0].notes[-1]


def test_two_runs_of_one_n_get_a_line_and_a_map_each(run, probed):
    data = position_probes([result("probes", run, probed)] * 2).data
    assert data["series"].n_unique() == 2
    assert data["panel"].n_unique() == 3
