import polars as pl
import pytest

from bindlib.analysis.localization import copy_rate, find_layer
from bindlib.store.specs import Design
from tests.mechanisms import L, P, R, answering, staged
from tests.scripted import LAYER, N_LAYERS, scripted_run

BLOCK = pl.col("layer")


def localized(choice, n=5, step=1):
    run = scripted_run(Design("crossed", n, 2, layer_step=step), answering(choice, n), replicates=1)
    return find_layer(run, N_LAYERS)


def test_the_layer_is_the_last_before_the_answer_is_copied():
    found = localized(staged(binding=2, retrieval=6))
    assert (found.layer, found.failure) == (5, None)
    assert found.shares.filter(effect="reflexive")["value"].to_list() == [0] * 6 + [1] * 2


def test_the_first_takeover_counts_and_not_a_later_one():
    assert localized(pl.when(BLOCK.is_in([3, 6, 7])).then(R).otherwise(P)).layer == 2


def test_the_largest_share_is_not_yet_a_majority():
    plurality = pl.when(P < 2).then(R).when(P == 2).then(P).when(P == 3).then(L).otherwise("i_query")
    assert localized(pl.when(BLOCK >= 6).then(R).otherwise(plurality)).layer == 5


@pytest.mark.parametrize(
    ("choice", "options", "evidence"),
    [
        (P, {}, "not the majority outcome at any of the 8 layers"),
        (R, {}, "100% of patches at layer 0"),
        (staged(4, 4), {}, "at layer 3 100% have no effect"),
        (staged(2, 6), {"step": 2}, "skips layer 5"),
        (staged(2, 6), {"n": 3}, "with 3 groups"),
    ],
)
def test_without_a_binding_layer_the_failure_gives_the_evidence(choice, options, evidence):
    found = localized(choice, **options)
    assert found.layer is None
    assert evidence in found.failure


@pytest.mark.parametrize(("retrieval", "rate"), [(LAYER, 1), (LAYER + 1, 0)])
def test_the_copy_rate_is_that_of_an_absent_answer_at_the_layer_alone(retrieval, rate):
    design = Design("absent", 5, 2, shifts=(0, 1), absent=("none", "target"))
    assert copy_rate(scripted_run(design, answering(staged(0, retrieval), 5))).value == rate
