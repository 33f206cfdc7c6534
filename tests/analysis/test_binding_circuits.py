"""Planted circuits are recovered, and none is found where there is none."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from bindlib.analysis.effects import MECHANISMS
from bindlib.circuits.cells import Cell
from bindlib.circuits.mechanisms import answers, mean_lifts, random_heads
from tests.wired import PLANTED, built

NAMES = {
    "positional": ["3.1 at ending", "2.0 at question"],
    "lexical": ["3.2 at ending", "MLP 1 at question"],
    "reflexive": ["4.3 at ending"],
}


@cache
def planted():
    return built("binding_circuits")


def kept(tables):
    return {name: tables["nodes"].filter("kept", mechanism=name)["node"].to_list() for name in MECHANISMS}


def changes(chart, mechanism, ablated, against="nothing"):
    rows = chart.data.filter(panel="ablated: change", part="all", mechanism=mechanism, ablated=ablated, against=against)
    return {row["measure"]: row for row in rows.iter_rows(named=True)}


def test_the_planted_nodes_are_found_with_their_lifts_and_the_copier_is_not_among_them():
    tables, _ = planted()
    assert kept(tables) == NAMES
    assert tables["nodes"].filter("kept")["value"].to_list() == pytest.approx([4.5, 3, 4.5, 3, 7.5], abs=0.02)
    strongest = tables["estimates"].filter(answer="reflexive").sort("value")["node"][-1]
    assert strongest == "6.0 at ending" and strongest not in tables["nodes"].filter(mechanism="reflexive")["node"]


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_circuits_patch_gives_its_answer_but_no_absent_one_and_random_heads_give_neither(mechanism):
    rows = planted()[1].data.filter(panel=f"{mechanism}: patched")
    wins = {(nodes, answer): value for nodes, answer, value in rows.select("patched", "answer", "value").rows()}
    assert wins["the circuit", "its answer"] > 0.95
    assert wins["the circuit", "an absent answer"] == wins["nothing", "its answer"] == 0
    assert wins["random heads", "its answer"] < 0.05


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_ablating_a_separate_circuit_lowers_only_its_own_share(mechanism):
    _, chart = planted()
    for found in (changes(chart, mechanism, "the circuit"), changes(chart, mechanism, "its heads", "random heads")):
        assert found[mechanism]["high"] < -0.1
        assert all(found[other]["value"] > 0 for other in MECHANISMS if other != mechanism)


def test_a_node_of_two_circuits_is_their_overlap_and_takes_both_shares_with_it():
    tables, chart = built("binding_circuits", PLANTED | {"i_l": {(3, 1, "ending"): 3.0}})
    assert kept(tables)["lexical"] == ["3.1 at ending"]
    (overlap,) = (view.text for view in chart.views if view.selectors["shows"] == "overlap")
    assert [row[1] for row in overlap.rows] == ["3.1 at ending", "none", "none"]
    found = changes(chart, "lexical", "the circuit")
    assert found["lexical"]["high"] < 0 and found["positional"]["high"] < 0 < found["reflexive"]["low"]


def test_only_the_planted_paths_carry_a_lift():
    edges = planted()[0]["edges"]
    assert set(edges.filter(pl.col("value") > 0.05).select("sender", "receiver").rows()) == {
        (names[0], "logits") for names in NAMES.values()
    }
    assert ("2.0 at question", "3.1 at ending", "value") in edges.select("sender", "receiver", "input").rows()


def test_nothing_is_found_in_a_model_that_only_copies():
    tables, chart = built("binding_circuits", {index: {} for index in PLANTED})
    assert not any(kept(tables).values()) and len(tables["nodes"]) == 12
    assert set(tables["ablated"]["ablated"]) == {"nothing"}
    assert all(f"No node was found for the {name} mechanism." in chart.views[0].notes for name in MECHANISMS)


def test_random_heads_are_as_many_in_each_layer_and_place_and_are_others_where_there_are_others():
    rng = np.random.default_rng(0)
    for _ in range(50):
        own = {Cell("heads", rng.integers(2), rng.integers(6), rng.choice(["key", "ending"])) for _ in range(9)}
        drawn = random_heads(list(own), 6, rng)
        assert len(set(drawn)) == len(own)
        for where in {(cell.layer, cell.position) for cell in own}:
            ours, theirs = (
                {cell.head for cell in some if (cell.layer, cell.position) == where} for some in (own, drawn)
            )
            assert len(ours) == len(theirs) and len(ours & theirs) == max(0, 2 * len(ours) - 6)


def test_an_interval_over_pairs_is_not_widened_by_the_order_of_their_positions():
    """Only the first of ten positions has a lift, so folds that were positions would give three times the error."""
    pairs = 100
    rows = pl.DataFrame({"original_id": range(pairs), "i_p": np.arange(pairs) % 10}).with_columns(
        **{name: (pl.col("i_p") + shift) % 10 for shift, name in enumerate(("i_l", "i_r", "i_query"), 1)},
        extra_logits=[0.0],
    )
    clean = rows.with_columns(condition=pl.lit("nothing"), logits=[0.0] * 10)
    lifted = rows.with_columns(condition=pl.lit("node"), logits=pl.concat_list((pl.col("i_p") == 0) * 1.0, *[0.0] * 9))
    run = SimpleNamespace(patches=pl.concat([clean, lifted]), spec=SimpleNamespace(design=SimpleNamespace(n_groups=10)))
    found = mean_lifts(answers(run))
    (value, error), independent = found.filter(patch="node", answer="positional")["value", "error"].row(0), 0.03
    assert value == pytest.approx(0.1) and 0.5 * independent < error < 1.5 * independent
