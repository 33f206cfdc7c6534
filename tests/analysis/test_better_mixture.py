from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from bindlib.analysis.cell_means import fold_sums, means_of
from bindlib.experiments.grid.better_mixture import expected_queries, tabulate
from bindlib.store.specs import FitSettings
from tests.planted import Planted
from tests.scripted import one_hot

N = 7
SETTINGS = FitSettings(learning_rate=0.1, max_epochs=400, patience=30)


def synergy(logits, patches):
    """§3.3: the lexical mechanism is amplified near i_P, and suppressed near i_R."""
    distance = np.abs(patches.select("i_p", "i_r").to_numpy() - patches.select("i_l").to_numpy())
    nearness = np.where(distance > 0, 2.0 ** (1 - distance), 0)
    return logits + one_hot(patches["i_l"], N) * (nearness @ [[1.5], [-2]])


def own_answer(logits, patches):
    return np.log(0.8 * softmax(logits, axis=-1) + 0.2 * one_hot(patches["i_query"], N))


def analysed(run):
    tables = tabulate(run, SETTINGS)
    return tables["better_mixture_scores"].rows_by_key("quantity", named=True, unique=True), tables.get(
        "better_mixture_terms"
    )


def weights(terms):
    return dict(terms.filter(quantity="weight").select("term", "value").rows())


@pytest.fixture(scope="module")
def with_synergy():
    return Planted(N).run(replicates=8, concentration=50, change=synergy)


def test_planted_synergy_is_found_and_closes_the_gap(with_synergy):
    scores, terms = analysed(with_synergy)
    assert weights(terms) == pytest.approx({"lexical_near_positional": 1.5, "lexical_near_reflexive": -2}, abs=0.2)
    assert (terms.filter(quantity="gain")["low"] > 0).all()
    assert scores["closed"]["low"] < 1 < scores["closed"]["high"]
    assert scores["closed"]["low"] > 0.5


def test_the_originals_own_answer_is_found_and_does_not_beat_the_ceiling():
    scores, terms = analysed(Planted(N).run(replicates=8, concentration=50, change=own_answer))
    assert weights(terms) == pytest.approx({"own_answer": 0.2}, abs=0.02)
    assert scores["better"]["low"] < scores["ceiling"]["high"]


def test_nothing_is_claimed_for_a_plain_mixture():
    scores, terms = analysed(Planted(N).run(replicates=8, concentration=50))
    assert terms is None or (terms.filter(quantity="gain")["low"] <= 0).all()
    assert scores["closed"]["value"] is None


def test_terms_that_hold_only_where_they_were_chosen_lose(with_synergy):
    sources = list(with_synergy.sources)
    sources[1::2] = Planted(N).run(replicates=4, concentration=50, seed=1).sources
    scores, terms = analysed(replace(with_synergy, sources=sources))
    assert scores["gain"]["high"] < 0
    assert list(weights(terms).values()) == pytest.approx([0, 0], abs=0.2)


@pytest.mark.parametrize("n", [3, 5])
def test_the_expected_questions_are_those_that_the_design_asks(n):
    asked = means_of(fold_sums(Planted(n).run(replicates=80)).sum(axis=0, keepdims=True)).queries
    assert np.array_equal(asked > 0, expected_queries(n) > 0)
    assert np.abs(asked - expected_queries(n)).mean() < 0.05


def test_too_few_replicates_give_a_note():
    (table,) = tabulate(Planted(4).run(replicates=3), SETTINGS).values()
    assert "4 replicates" in table["note"].item()
