from dataclasses import asdict, replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.special import rel_entr

from bindlib import fit_mixture
from bindlib.analysis.cell_means import Means, fold_sums, jackknife_means, split_cells
from bindlib.analysis.mixture_model import Model
from bindlib.analysis.mixture_scores import VARIANTS, tabulate
from bindlib.analysis.mixture_training import train
from bindlib.store.specs import Design, FitSettings
from tests.planted import Planted
from tests.scripted import one_hot, scripted_run

N = 5
SETTINGS = FitSettings(batch_size=32, max_epochs=60, patience=8)


@pytest.fixture(scope="module")
def run():
    return Planted(N).run(replicates=4)


@pytest.fixture(scope="module")
def tables(run):
    return tabulate(run, SETTINGS)


def plain_fit(run, terms):
    """The measured and predicted test cells, by Equation 2 in torch, with its autograd and its Adam."""
    split, rng = split_cells(N, np.ones(N**3), seed=0), np.random.default_rng(0)
    measured = torch.tensor(run.mean_probabilities().reshape(-1, N))
    logits = np.array(run.patches.sort("i_p", "i_l", "i_r")["logits"].to_list()).reshape(N**3, -1, N)
    oracle = torch.tensor(np.array([logits[split.train[split.train // N**2 == p]].mean((0, 1)) for p in range(N)]))
    starts = 1.0, [1.0] * N, [0.0] * N, [0.0] * N, [0.0, 0.0, 3.0]
    w_pos, w_spike, w_lex, w_ref, quadratic = weights = [torch.tensor(x).double().requires_grad_() for x in starts]

    def predict(cells):
        i_p, i_l, i_r = torch.tensor(np.array(np.unravel_index(cells, (N, N, N))))[..., None]
        answers, (alpha, beta, gamma) = torch.arange(N), quadratic
        sigma = (alpha * (i_p / N) ** 2 + beta * (i_p / N) + gamma).clamp(min=0.05)
        parts = {
            "P": w_pos * torch.distributions.Normal(i_p, sigma).log_prob(answers).exp(),
            "1": w_spike[i_p] * (answers == i_p),
            "O": oracle[i_p[:, 0]],
            "L": w_lex[i_l] * (answers == i_l),
            "R": w_ref[i_r] * (answers == i_r),
        }
        return sum(parts[term] for term in terms).softmax(-1)

    def loss(cells):
        both = torch.stack([measured[cells], predict(cells)])
        return (both * (both / both.mean(0)).log2()).sum(-1).mean()

    adam, history = torch.optim.Adam(weights, lr=SETTINGS.learning_rate), []
    for epoch in range(SETTINGS.max_epochs):
        for batch in torch.tensor(rng.permutation(split.train)).split(SETTINGS.batch_size):
            adam.zero_grad()
            loss(batch.numpy()).backward()
            adam.step()
        history.append((loss(split.validation).item(), epoch, predict(split.test).detach().numpy()))
        if epoch - min(history)[1] >= SETTINGS.patience:
            break
    return measured[split.test].numpy(), min(history)[2]


@pytest.mark.parametrize(
    ("variant", "terms"),
    {
        "full": "PLR",
        "oracle": "OLR",
        "one_hot_positional": "1LR",
        "no_positional": "LR",
        "no_lexical": "PR",
        "no_reflexive": "PL",
        "positional_only": "P",
        "lexical_only": "L",
        "reflexive_only": "R",
    }.items(),
)
def test_every_fit_scores_as_a_plain_one(run, tables, variant, terms):
    measured, predicted = plain_fit(run, terms)
    divergence = np.mean(jensenshannon(measured, predicted, base=2, axis=1) ** 2)
    uniform = np.mean(jensenshannon(measured, np.ones_like(measured), base=2, axis=1) ** 2)
    expected = {
        "jss": 1 - divergence,
        "kl_forward": rel_entr(measured, predicted).sum(axis=1).mean() / np.log(2),
        "kl_reverse": rel_entr(predicted, measured).sum(axis=1).mean() / np.log(2),
        "removed": 1 - divergence / uniform,
    }
    found = tables["mixture_scores"].filter(variant=variant)
    assert dict(found.select("metric", "value").rows()) == pytest.approx(expected, abs=1e-4)


def test_a_stack_of_leave_outs_equals_separate_fits_even_with_empty_cells():
    run = Planted(N).run(replicates=12, contexts=2)
    means = jackknife_means(fold_sums(run))
    split = split_cells(N, means.rows[0] > 0, seed=0)
    assert len(means.rows) == 1 + 10
    assert ((means.rows[1:] == 0) & (means.rows[0] > 0)).any()
    stacked = train(Model(N), means, split, SETTINGS, seed=0)
    for sample in range(11):
        alone = train(Model(N), Means(*(array[[sample]] for array in means)), split, SETTINGS, seed=0)
        assert stacked.parameters[sample] == pytest.approx(alone.parameters[0], abs=1e-3)


def test_intervals_are_those_of_fresh_fits_that_each_leave_out_a_replicate():
    run, settings = Planted(6).run(replicates=5), FitSettings(max_epochs=400, patience=30)
    parts = (replace(run, sources=run.sources[:out] + run.sources[out + 1 :]) for out in range(5))
    fits = [fit_mixture(part.mean_probabilities(), **asdict(settings)) for part in parts]
    tables = tabulate(run, settings)
    jss = tables["mixture_scores"].filter(variant="full", metric="jss")["error"].item()
    assert jss == pytest.approx(2 * np.std([fit.jss for fit in fits]), rel=0.1)
    for name in ("w_lex", "w_ref"):
        error = tables["mixture_weights"].filter(parameter=name)["error"].mean()
        assert error == pytest.approx(2 * np.std([getattr(fit, name) for fit in fits], axis=0).mean(), rel=0.3)


def test_differences_find_the_stronger_mechanism(tables):
    differences = tables["mixture_differences"].filter(metric="jss")
    assert set(differences.filter(baseline="full")["variant"]) == set(VARIANTS) - {"full"}
    assert differences.filter(variant="no_lexical", baseline="no_reflexive")["high"].item() < 0
    assert differences.filter(variant="uniform")["high"].item() < 0


def test_the_cells_give_back_the_grid_and_the_full_models_score(run, tables):
    cells = tables["mixture_cells"]
    assert np.array(cells["measured"].to_list()) == pytest.approx(run.mean_probabilities().reshape(-1, N))
    assert cells.row(N + 2)[:3] == (0, 1, 2)
    tested = cells.filter(split="test")
    distances = jensenshannon(tested["measured"].to_list(), tested["predicted"].to_list(), base=2, axis=1)
    jss = tables["mixture_scores"].filter(variant="full", metric="jss")
    assert jss["value"].item() == pytest.approx(1 - np.mean(distances**2), abs=1e-6)
    assert jss["rows"].item() == tested["rows"].sum() == 4 * 19


@pytest.mark.parametrize(
    ("index", "variant"), [("i_p", "prevailing_view"), ("i_l", "hard_lexical"), ("i_r", "hard_reflexive")]
)
def test_a_model_with_one_mechanism_is_matched_by_its_one_hot_alone(index, variant):
    run = scripted_run(Design("crossed", 4, 2), lambda patches, _: 40 * one_hot(patches[index], 4), replicates=1)
    scores = tabulate(run, FitSettings(max_epochs=1))["mixture_scores"]
    exact = scores.filter(pl.col("value") > 0.999, pl.col("variant") != "oracle", metric="jss")
    assert exact["variant"].to_list() == [variant]
    uniform = dict(scores.filter(variant="uniform").select("metric", "value").rows())
    assert uniform["kl_forward"] == pytest.approx(2)
    assert uniform["kl_reverse"] == pytest.approx(-0.75 * np.log2(1e-8) - 2)
    assert scores["low"].is_null().all()


def test_too_few_cells_give_a_note_and_empty_tables_of_the_same_columns(tables):
    sparse = tabulate(Planted(N).run(replicates=2, contexts=1), SETTINGS)
    assert {name: table.schema for name, table in sparse.items()} == {n: t.schema for n, t in tables.items()}
    assert "too few" in sparse.pop("mixture_notes").item()
    assert all(table.is_empty() for table in sparse.values())
