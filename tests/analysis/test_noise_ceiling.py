import re

import numpy as np
import pytest

from bindlib.analysis.cell_means import fold_sums
from bindlib.analysis.divergences import jsd
from bindlib.experiments.grid.ceilings import ceilings
from bindlib.experiments.grid.noise_ceiling import tabulate
from bindlib.store.specs import FitSettings
from tests.planted import Planted
from tests.studies import ROOT

SETTINGS = FitSettings(learning_rate=0.1, max_epochs=250, patience=30)


def true_noise(planted, run):
    measured, true = (grid.reshape(-1, planted.n).T for grid in (run.mean_probabilities(), planted.grid()))
    return jsd(measured, true).mean()


@pytest.fixture(scope="module")
def curves():
    return tabulate(Planted(7).run(replicates=6), SETTINGS)["noise_ceiling"]


@pytest.mark.parametrize(("replicates", "concentration"), [(3, 30), (6, 5), (12, 2), (25, 5)])
def test_the_ceiling_is_the_score_of_the_true_distributions(replicates, concentration):
    planted = Planted(7)
    run = planted.run(replicates, concentration)
    assert 1 - ceilings(fold_sums(run))[0] == pytest.approx(true_noise(planted, run), rel=0.1)


@pytest.mark.parametrize("concentration", [30, 5, 1])
def test_the_docs_give_how_far_the_ceiling_errs_with_sharp_rows_and_few_replicates(concentration):
    true, shares = Planted(10).grid().reshape(-1, 10), []
    for replicates in (2, 3, 6, 12, 40):
        rows = np.random.default_rng(0).gamma(concentration * true, size=(replicates, *true.shape)).mT + 1e-30
        rows /= rows.sum(axis=1, keepdims=True)
        sums = np.array([[rows[fold::10].sum(axis=0)] * 3 for fold in range(min(replicates, 10))])
        shares.append((1 - ceilings(sums)[0]) / jsd(rows.mean(axis=0), true.T).mean())
    (stated,) = re.findall(rf"^\| {concentration} \|(.*)\|$", (ROOT / "docs/extensions.md").read_text(), re.MULTILINE)
    assert shares == pytest.approx(list(map(float, stated.split("|"))), abs=0.01)


def test_a_planted_mixture_scores_at_its_ceiling(curves):
    gap = curves.filter(curve="gap", replicates=6).row(0, named=True)
    assert gap["low"] < 0 < gap["high"]
    assert abs(gap["value"]) < 0.25 * (1 - curves.filter(curve="ceiling", replicates=6)["value"].item())


def test_the_projection_matches_a_longer_run(curves):
    projected = curves.filter(curve="ceiling", replicates=24, projected=True)["value"].item()
    assert 1 - projected == pytest.approx(true_noise(Planted(7), Planted(7).run(24, seed=1)), rel=0.2)


def test_two_replicates_give_a_point_without_an_interval(curves):
    assert set(curves.filter(curves["low"].is_null())["replicates"]) == {2}


def test_what_equation_2_misses_leaves_a_gap():
    run = Planted(7).run(replicates=4, change=lambda logits, _: logits + 2 * (np.arange(7) == 3))
    assert tabulate(run, SETTINGS)["noise_ceiling"].filter(curve="gap", replicates=4)["low"].item() > 0


@pytest.mark.parametrize(
    ("replicates", "design", "note"), [(1, {}, "2 replicates"), (4, {"contexts": 2}, "every cell")]
)
def test_a_run_without_repeated_cells_gets_a_note(replicates, design, note):
    (table,) = tabulate(Planted(5).run(replicates, **design), SETTINGS).values()
    assert note in table["note"].item()
