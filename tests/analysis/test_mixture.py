from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from bindlib import fit_mixture
from bindlib.analysis.cell_means import Cells, split_cells
from bindlib.analysis.divergences import jsd, jsd_slope, kl
from bindlib.analysis.further_terms import FURTHER
from bindlib.analysis.mixture_model import Model
from bindlib.errors import BindlibError
from tests.planted import Planted


@pytest.mark.parametrize("positional", ["density", "bump"])
def test_a_planted_mixture_is_recovered(positional):
    planted = Planted(7, positional)
    fit = fit_mixture(planted.grid(), positional=positional)
    assert fit.jss > 0.9999
    assert max(fit.kl_forward, fit.kl_reverse) < 1e-4
    for name in ("w_pos", "w_lex", "w_ref", "sigma"):
        assert getattr(fit, name) == pytest.approx(getattr(planted, name), abs=0.02)


def test_few_sharp_rows_inflate_the_weights_as_documented():
    run = Planted(10).run(replicates=6, concentration=3)
    assert fit_mixture(run.mean_probabilities()).w_pos == pytest.approx(6.8, abs=0.1)


def test_cells_without_data_are_skipped():
    planted = Planted(7)
    grid = planted.grid()
    grid[np.random.default_rng(0).random((7, 7, 7)) < 0.5] = np.nan
    assert fit_mixture(grid).w_lex == pytest.approx(planted.w_lex, abs=0.02)


def test_test_cells_change_the_score_and_never_the_fit():
    grid = Planted(5).grid()
    spoiled = grid.copy()
    spoiled.reshape(-1, 5)[split_cells(5, np.ones(125), seed=0).test] = 0.2
    clean, other = fit_mixture(grid, max_epochs=100), fit_mixture(spoiled, max_epochs=100)
    assert np.array_equal(clean.w_lex, other.w_lex)
    assert other.jss < clean.jss - 0.05


def test_the_split_is_70_15_15_of_all_cells():
    split = split_cells(10, np.ones(1000), seed=0)
    assert [len(part) for part in split] == [700, 150, 150]
    assert sorted(np.concatenate(split)) == list(range(1000))


def test_a_purely_positional_grid_keeps_sigma_positive():
    fit = fit_mixture(np.broadcast_to(np.eye(5)[:, None, None], (5,) * 4), max_epochs=300)
    assert fit.jss > 0.999
    assert (fit.sigma > 0).all()


def test_a_uniform_grid_has_no_divergence_to_remove():
    assert np.isnan(fit_mixture(np.full((4,) * 4, 0.25), max_epochs=5).removed)


def test_divergences_are_in_bits():
    first, second = np.array([[1.0], [0.0]]), np.array([[0.25], [0.75]])
    assert kl(first, second) == pytest.approx(2)
    assert jsd(first, second) == pytest.approx(jensenshannon(first, second, base=2) ** 2)
    assert jsd(first, first[::-1]) == pytest.approx(1)


@pytest.mark.parametrize("density", [True, False])
def test_the_gradient_of_every_term_equals_finite_differences(density):
    rng, cells, model = np.random.default_rng(0), Cells(5, np.arange(125)), Model(5, density=density)
    for further in FURTHER.values():
        model = further.added_to(model)
    model = replace(model, oracle=True)
    measured, queries = rng.dirichlet(np.ones(5), (2, 1, 125)).swapaxes(-1, -2)
    oracle = rng.normal(size=(1, 5, 5))
    parameters = rng.normal(0, 0.5, (1, len(model.start())))
    parameters[0, :3] = 1, -3, 1.5  # σ is at its floor for the last i_P

    def loss(at):
        return jsd(measured, model.forward(at, cells, oracle, queries)[0]).sum(axis=-1)

    predicted, backward = model.forward(parameters, cells, oracle, queries)
    steps = 1e-6 * np.eye(parameters.size)
    expected = (loss(parameters + steps) - loss(parameters - steps)) / 2e-6
    assert backward(jsd_slope(measured, predicted))[0] == pytest.approx(expected, rel=1e-5, abs=1e-6)


def changed(place, value):
    grid = Planted(4).grid()
    grid[place] = value
    return grid


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (np.full((4, 4, 4), 0.25), "shape"),
        (np.full((4, 4, 4, 5), 0.2), "shape"),
        (np.full((2, 2, 2, 2), 0.5), "shape"),
        ("grid", "not an array"),
        (changed((1, 2, 3), [0.5, 0.5, 0.5, 0.5]), r"\(1, 2, 3\) is not a distribution"),
        (changed((0, 0, 0), [1, 0.5, -0.5, 0]), "not a distribution"),
        (changed((0, 0, 0, 0), np.nan), "not a distribution"),
        (changed((0, 0, 0, 0), np.inf), "not a distribution"),
        (changed(np.s_[:], np.nan), "too few"),
        (changed(np.s_[:, 2], np.nan), "every value of i_P, i_L and i_R"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    with pytest.raises(BindlibError, match=message):
        fit_mixture(grid)


@pytest.mark.parametrize(
    "setting",
    [{"lr": 1}, {"positional": "gauss"}, {"patience": 0}, {"batch_size": 1.5}, {"kl_floor": "1e-3"}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(BindlibError, match=next(iter(setting))):
        fit_mixture(Planted(4).grid(), **setting)
