import polars as pl
import pytest

from bindlib.analysis.localization import find_layer, is_settled, without_effect
from bindlib.designs import draw_replicate
from bindlib.store.verdicts import Rise
from bindlib.study.preparation import sweep_designs
from tests.datasets import dataset
from tests.mechanisms import P, answering, retrieving, staged
from tests.scripted import scripted_run
from tests.studies import study

N = 6


def localized(script, n=N, seed=0):
    return find_layer(scripted_run(sweep_designs(n, 2, 4)[0], script, seed=seed))


def reflexive(found):
    return found.shares.filter(effect="reflexive")["value"].to_list()


@pytest.mark.parametrize("n", [3, N])
def test_the_layer_is_the_last_before_the_answer_is_copied(n):
    found = localized(answering(staged(binding=2, retrieval=6), n), n)
    assert (found.layer, found.failure) == (5, None)
    assert [rise.copied for rise in found.rises] == [0] * 6 + [1] * 2
    assert n == 3 or reflexive(found) == [0] * 6 + [1] * 2


@pytest.mark.parametrize("seed", range(3))
def test_a_retrieval_that_begins_gradually_is_found_while_its_answer_seldom_wins(seed):
    planted = [0, 0, 0, 1.5, 3, 4.5, 8, 12]
    found = localized(retrieving(N, planted), seed=seed)
    assert found.layer == 3
    assert found.rises[4].copied < 0.1 and reflexive(found)[4] < 0.25
    assert [rise.value for rise in found.rises] == pytest.approx(planted, abs=0.6)


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_is_right_little_more_than_half_of_the_time_gets_its_layer(seed):
    found = localized(retrieving(N, [0] * 5 + [10] * 3, accuracy=0.55), seed=seed)
    assert found.layer == 4
    assert found.rises[-1].value == pytest.approx(5.5, abs=3)


def test_a_pointer_that_wins_every_patch_is_not_taken_for_retrieval():
    found = localized(retrieving(N, [0] * 6 + [10] * 2, binding="i_r"))
    assert found.layer == 5 and reflexive(found)[2:6] == [1] * 4


def test_a_word_that_the_model_likes_anyway_is_not_taken_for_retrieval():
    assert localized(retrieving(N, [0] * 6 + [10] * 2, liking=4)).layer == 5


def test_a_rise_counts_from_the_dip_before_it():
    found = localized(retrieving(N, [0, 0, 0, -2, -2, 1.5, 8, 8]))
    assert found.layer == 4 and found.rises[5].value == pytest.approx(3.5, abs=0.6)


def test_a_rise_that_falls_back_is_not_retrieval():
    assert localized(retrieving(N, [0, 0, 1, 2.8, 2.8, 1, 8, 8])).layer == 5


def test_without_a_binding_layer_the_failure_gives_the_evidence():
    found = localized(answering(P, N))
    assert found.layer is None
    assert "at the last of 8 layers" in found.failure


def test_the_layer_before_retrieval_is_found_even_if_the_last_token_carries_nothing_there():
    found = localized(answering(staged(4, 4), N))
    assert (found.layer, without_effect(found.shares, 3)) == (3, 1)


def test_the_pointer_test_shares_no_prompt_with_the_sweeps_that_choose_the_layer():
    def texts(design):
        return set(pl.concat(pl.Series(draw_replicate(dataset(design), r).prompts["text"]) for r in range(4)))

    (request,) = study().requests["absent_entities"]
    tested = texts(request.run.design)
    assert tested and not any(tested & texts(sweep_designs(10, 2, contexts)[0]) for contexts in (2, 4))


@pytest.mark.parametrize(
    ("values", "settled"),
    [
        ([0, 0, 0.1, 0.5, 9], True),
        ([0, 0.1, 0.2, 1.8, 9], False),
        ([0, 0.1, 0, 1.8, 9], True),
        ([0, 0, 9, 9, 9], False),
    ],
)
def test_a_coarse_sweep_is_repeated_where_a_layer_that_it_left_out_could_move_the_answer(values, settled):
    rises = [Rise(layer, value, None, None, 1, 4, 0) for layer, value in zip((0, 4, 5, 6, 7), values, strict=True)]
    assert is_settled(rises) == settled
