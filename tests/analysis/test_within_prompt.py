from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from bindlib.experiments.grid import within_prompt
from bindlib.experiments.grid.variance import variance_shares
from bindlib.experiments.grid.within_prompt import within_prompt as figure_of
from bindlib.store.schemas import Replicate, matrix, with_columns
from bindlib.store.specs import Design
from tests.scripted import one_hot, result, scripted_run

N = 10
GRID = Design("crossed", N, 2)
LIKES_THE_ENDS = 2 * np.linspace(-1, 1, N) ** 2


def model(picks, width=0.01, wander=0, liking=0.0, strengths=(3, 3, 3)):
    """Each row uses one mechanism at random, or a third of all three, under as much noise either way."""

    def script(patches, rng):
        centre = patches["i_p"].to_numpy() + wander * rng.normal(size=len(patches))
        bump = np.exp(-0.5 * ((np.arange(N) - centre[:, None]) / width) ** 2)
        terms = np.stack([bump, one_hot(patches["i_l"], N), one_hot(patches["i_r"], N)], axis=-1)
        weights = np.eye(3)[rng.integers(3, size=len(patches))] if picks else np.full((len(patches), 3), 1 / 3)
        noise = 0.7 * rng.normal(size=(len(patches), N))
        return np.einsum("rgm,rm->rg", terms, weights * strengths) + liking + noise

    return script


def tables_of(script, replicates=12, design=GRID):
    return within_prompt.tabulate(scripted_run(design, script, replicates))


@pytest.mark.parametrize("picks", [True, False])
@pytest.mark.parametrize("shape", [{}, {"width": 1.5, "wander": 1, "liking": LIKES_THE_ENDS}])
def test_the_overlap_is_0_for_a_noisy_picker_and_1_for_a_noisy_blender(picks, shape):
    overlap = tables_of(model(picks, **shape))["within_prompt_overlap"]
    distance = (overlap["value"] - (0 if picks else 1)).abs()
    assert overlap["value"].count() == 4
    assert (distance < 4 * overlap["error"]).all() and distance.max() < 0.25


def test_a_blenders_losers_lead_their_mirrors_and_a_diffuse_pickers_do_not():
    blender, picker = (
        tables_of(model(picks, width=1.5, strengths=(9, 9, 9)), 4)["within_prompt_losers"].filter(winner="positional")
        for picks in (False, True)
    )
    assert blender["low"].min() > 1.5
    assert picker["value"].abs().max() < 0.2


def test_a_mechanism_without_an_effect_has_no_overlap():
    run = scripted_run(GRID, model(False, strengths=(3, 3, 0)), 6)
    tables = within_prompt.tabulate(run)
    known = tables["within_prompt_overlap"].drop_nulls("value")
    assert known.select("active", "other").rows() == [("lexical", "positional")]
    (view,) = figure_of([result("grid", run, tables)]).views
    assert sum("No overlap" in note for note in view.notes) == 3


def planted_shares(n, replicates, seed, **variances):
    """The lexical candidate's shares, where each named source adds so much variance to its logit."""
    run, rng = drawn(n, replicates), np.random.default_rng(seed)
    indices = np.indices((n, n, n))
    is_apart = (indices != np.roll(indices, 1, axis=0)).all(axis=0)
    effects = {"cell": rng.normal(size=(n, n, n)), "position": rng.normal(size=n)[indices[0]]}
    effects = {
        name: (by_cell - by_cell[is_apart].mean()) / by_cell[is_apart].std() for name, by_cell in effects.items()
    }
    sources = []
    for prompts, table in run.sources:
        patches = pl.DataFrame(table)
        original, counterfactual = (patches[f"{side}_id"].to_numpy() % 1000 for side in ("original", "counterfactual"))
        asked = 4 + n  # prompts per pair of contexts
        labels = {"original": original, "counterfactual": counterfactual, "replicate": 0 * original}
        labels |= {"original_context": original // asked, "counterfactual_context": counterfactual // asked}
        parts = {name: rng.normal(size=1000)[label] for name, label in labels.items()}
        parts |= {name: by_cell[patches["i_p"], patches["i_l"], patches["i_r"]] for name, by_cell in effects.items()}
        parts["noise"] = rng.normal(size=len(patches))
        logit = 3 + sum(np.sqrt(variance) * parts[name] for name, variance in variances.items())
        sources.append(Replicate(prompts, with_columns(table, logits=one_hot(patches["i_l"], n) * logit[:, None])))
    return variance_shares(replace(run, sources=sources)).filter(mechanism="lexical")


@cache
def drawn(n, replicates):
    return scripted_run(Design("crossed", n, 2), lambda patches, _: np.zeros((len(patches), n)), replicates)


@pytest.mark.parametrize("n", [5, 10])
@pytest.mark.parametrize(
    ("variances", "expected"),
    [
        ({"cell": 0.4, "original": 0.1, "counterfactual": 0.3, "noise": 0.2}, [0.4, 0, 0.1, 0.3, 0.2]),
        ({"counterfactual": 1}, [0, 0, 0, 1, 0]),
        (
            {"position": 0.3, "original_context": 0.3, "counterfactual_context": 0.2, "replicate": 0.2},
            [0.3, 0, 0.3, 0.2, 0.2],
        ),
    ],
)
def test_planted_shares_of_variance_are_recovered_without_bias_from_six_replicates(n, variances, expected):
    trials = [planted_shares(n, 6, seed, **variances) for seed in range(20)]
    values, lows, highs = (np.array([trial[name] for trial in trials]) for name in ("value", "low", "high"))
    assert values.mean(axis=0) == pytest.approx(expected, abs=0.06)
    assert ((lows <= expected) & (expected <= highs)).mean() >= 0.9


@pytest.mark.parametrize("n", [5, 10])
def test_a_liking_for_some_words_is_credited_to_the_word_and_not_to_a_prompt(n):
    run, rng, sources = drawn(n, 30), np.random.default_rng(0), []
    liking = rng.normal(size=4096)
    for prompts, patches in run.sources:
        tokens = matrix(prompts["candidate_ids"])[np.array(patches["original_id"]) % 1000]
        liked = liking[tokens] - liking[tokens].mean(axis=1, keepdims=True)
        logits = liked / liked.std() + rng.normal(size=tokens.shape) * np.sqrt(n / (n - 1))
        sources.append(Replicate(prompts, with_columns(patches, logits=logits)))
    shares = variance_shares(replace(run, sources=sources))
    assert shares["value"].to_numpy() == pytest.approx(np.repeat([0, 0.5, 0, 0, 0.5], 3), abs=0.06)


def test_a_paired_run_has_no_share_for_its_prompts_and_leaves_them_in_the_rest():
    run = scripted_run(Design("paired", 5, 2), lambda patches, rng: rng.normal(size=(len(patches), 5)), 6)
    shares = variance_shares(run)
    assert set(shares.filter(pl.col("value").is_null())["source"]) == {"original", "counterfactual"}
    assert shares.filter(source="rest")["value"].to_list() == pytest.approx([1] * 3, abs=0.2)


@pytest.mark.parametrize(("n", "replicates"), [(3, 3), (5, 3), (6, 1)])
def test_a_small_run_says_what_it_cannot_show(n, replicates):
    run = scripted_run(Design("crossed", n, 2), lambda p, rng: rng.normal(size=(len(p), n)), replicates)
    notes = " ".join(figure_of([result("grid", run, within_prompt.tabulate(run))]).views[0].notes)
    assert ("n of at least 6" in notes) == (n < 6)
    assert ("No share of variance" in notes) == (n == 3 or replicates == 1)
