import numpy as np
import pytest

from bindlib.analysis import within_prompt
from bindlib.analysis.variance import variance_shares
from bindlib.figures.within_prompt import within_prompt as figure_of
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


def test_planted_shares_of_variance_are_recovered():
    by_cell = np.random.default_rng(1).normal(size=(N, N, N))

    def script(patches, rng):
        def per(column):
            labels = patches[column].rank("dense").to_numpy()
            return rng.normal(size=labels.max() + 1)[labels]

        cell = by_cell[patches["i_p"], patches["i_l"], patches["i_r"]]
        parts = [cell, per("original_id"), per("counterfactual_id"), rng.normal(size=len(patches))]
        return one_hot(patches["i_l"], N) * (np.sqrt([0.4, 0.1, 0.3, 0.2]) @ parts)[:, None]

    shares = variance_shares(scripted_run(GRID, script, 8)).filter(mechanism="lexical")
    assert shares["value"].to_list() == pytest.approx([0.4, 0.1, 0.3, 0.2], abs=0.04)


@pytest.mark.parametrize(("n", "replicates"), [(3, 3), (5, 3), (6, 1)])
def test_a_small_run_says_what_it_cannot_show(n, replicates):
    run = scripted_run(Design("crossed", n, 2), lambda p, rng: rng.normal(size=(len(p), n)), replicates)
    notes = " ".join(figure_of([result("grid", run, within_prompt.tabulate(run))]).views[0].notes)
    assert ("n of at least 6" in notes) == (n < 6)
    assert ("No share of variance" in notes) == (n == 3 or replicates == 1)
