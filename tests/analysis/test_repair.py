"""An edit that mends a planted fault is found, and none where there is no fault or no circuit."""

from functools import cache

import polars as pl
import pytest

from bindlib.circuits.cells import Cell
from bindlib.circuits.interventions import edits_in
from bindlib.errors import BindlibError
from bindlib.experiments.repair.tables import best_gains, scaling
from tests.wired import PLANTED, built

SIZES = {"n_mended": 9, "other_task": "people"}


@cache
def blurred():
    return built("repair", blur=True, **SIZES)


def test_the_found_edit_tips_the_balance_from_a_blurred_positional_signal_to_the_other_two():
    tables, _ = blurred()
    gains = dict(tables["gains"].select("mechanism", "gain").rows())
    assert gains["positional"] < 1 <= min(gains["lexical"], gains["reflexive"])
    edits = edits_in(tables["edits"], "found")
    scaled = {(edit.site.layer, head): edit.scale for edit in edits for head in edit.site.heads}
    heads = {(3, 1): "positional", (2, 0): "positional", (3, 2): "lexical", (4, 3): "reflexive"}
    assert scaled == {head: gains[name] for head, name in heads.items() if gains[name] != 1}
    assert {edit.site.positions for edit in edits} == {"all"}


@pytest.mark.parametrize("test", ["fresh words", "another n", "another task"])
def test_it_mends_the_middle_in_every_test_and_random_heads_do_not(test):
    data = blurred()[1].data.filter(test=test)
    rows = data.filter(measure="accuracy in the middle").select("edit", "against", "value", "low").rows()
    found = {(edit, against): (value, low) for edit, against, value, low in rows}
    for value, low in (
        found["found", "no edit"],
        found["found", "found, on random heads"],
        found["predicted", "no edit"],
    ):
        assert value > 0.3 and low > 0
    assert found["found, on random heads", "no edit"][0] == found["predicted, on random heads", "no edit"][0] == 0
    assert data.filter(panel=test)["groups"].unique().to_list() == [9 if test == "fresh words" else 6]


def test_the_cost_on_text_is_the_rise_of_its_loss():
    tables, chart = blurred()
    cost = chart.data.filter(panel="cost on ordinary text", edit="found")["value"].item()
    assert cost == pytest.approx(0.01 * len(edits_in(tables["edits"], "found")), abs=1e-6)


def test_without_circuits_there_is_no_edit():
    tables, chart = built("repair", {index: {} for index in PLANTED}, blur=True, **SIZES)
    assert tables["edits"].is_empty() and set(tables["answers"]["edit"]) == {"no edit"}
    assert "No gain helps, so no edit was found." in chart.views[0].notes


def test_a_model_without_errors_is_said_to_leave_nothing_to_mend():
    (view,) = built("repair", **SIZES, gains=[0.5])[1].views
    assert any("little to mend" in note for note in view.notes) and "No gain helps, so no edit was found." in view.notes


def test_gains_that_help_alone_but_harm_together_are_not_joined():
    def tried(gains):
        return pl.DataFrame({"hits": [5, 6 + ("lexical" in gains), 1][len(gains)], "probability": 1.0})

    assert best_gains(["positional", "lexical"], [2.0], tried)[0] == {"lexical": 2.0}


def test_a_gain_that_only_makes_the_model_surer_is_no_repair():
    assert best_gains(["lexical"], [2.0], lambda gains: pl.DataFrame({"hits": 5, "probability": len(gains)}))[0] == {}


def test_a_head_of_two_circuits_gets_the_product_of_their_gains():
    one, other = Cell("heads", 1, 0, None), Cell("heads", 1, 2, None)
    edits = scaling({"positional": [one, other], "lexical": [other]}, {"positional": 0.5, "lexical": 3.0})
    assert [(edit.site.heads, edit.scale) for edit in edits] == [((0,), 0.5), ((2,), 1.5)]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"n_mended": 6}, "both 6"), ({"n_mended": 26}, "needs 27 words"), ({"other_task": "boxes"}, "Choose another")],
)
def test_sizes_that_cannot_work_are_refused_before_any_run(changes, cause):
    with pytest.raises(BindlibError, match=cause):
        built("repair", **changes)


def test_by_default_the_list_is_twice_as_long_and_a_pool_that_cannot_be_halved_is_named():
    (view,) = built("repair", other_task="people", gains=[0.5], n_mended=14)[1].views
    assert any(note.endswith("words too: box.") for note in view.notes)
    chart = built("repair", other_task="people", gains=[0.5])[1]
    assert set(chart.data.filter(panel="fresh words")["groups"]) == {12}
    assert not any("words too" in note for note in chart.views[0].notes)
