from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bindlib.experiments.attention_heads import experiment as heads
from bindlib.experiments.attention_heads.experiment import attention_heads
from bindlib.store.specs import Design
from tests.datasets import N_HEADS
from tests.scripted import one_hot, result, scripted_run


def planted(n=6, replicates=6, where=True, shifts=(-1, 0, 1)):
    """Head 6.1 lifts the lexical candidate by 2 and attends to it. Every patch also shifts all logits."""

    def script(patches, rng):
        is_it = where & (pl.col("layer") == 6) & (pl.col("heads").list.first() == 1)
        acts, lexical = patches.select(is_it.fill_null(False)).to_numpy(), one_hot(patches["i_l"], n)
        logits = 7 * one_hot(patches["i_query"], n) + 2 * acts * lexical + 3
        attention = np.full((len(patches), N_HEADS, n), 0.05)
        attention[:, 1] += 0.5 * lexical * (patches["read_layer"] == 6).fill_null(False).to_numpy()[:, None]
        return {
            "logits": logits + 0.01 * rng.normal(size=logits.shape),
            "values": attention.reshape(-1, N_HEADS * n),
        }

    run = scripted_run(Design("heads", n, 2, contexts=2, shifts=shifts), script, replicates)
    return result("attention_heads", run, heads.tabulate(run))


def test_the_planted_head_is_found_by_its_effect_and_its_attention_and_confirmed():
    found = planted()
    for name, size in (("head_effects", 2), ("head_attention", 0.5)):
        large = found.tables[name].filter(pl.col("value").abs() > 0.02)
        assert large.select(*heads.HEAD, "value").rows() == [("lexical", 6, 1, pytest.approx(size, abs=0.02))]
    gain = found.tables["head_confirmation"].filter(mechanism="lexical", heads="top − random")
    assert gain["low"].item() == pytest.approx(2 / heads.TOP_HEADS, abs=0.02)
    assert not found.tables["head_choice"].select(heads.HEAD).is_duplicated().any()
    assert attention_heads([found]).views[0].text.rows[1][1].startswith("L6 H1, ")


@pytest.mark.parametrize(("shifts", "is_at_edge"), [((0, 1), True), ((0, 1, 2), False)])
def test_a_top_head_at_the_edge_of_the_layers_that_were_searched_is_noted(shifts, is_at_edge):
    notes = " ".join(attention_heads([planted(shifts=shifts)]).views[0].notes)
    assert ("The top lexical head, L6 H1, lies at the edge of the layers" in notes) == is_at_edge


def test_a_head_that_acts_only_in_the_replicates_that_chose_it_is_not_confirmed():
    tables = planted(where=pl.col("replicate") % 2 == 1).tables
    assert tables["head_choice"].filter(mechanism="lexical").row(0) == ("lexical", 6, 1, "top")
    assert tables["head_confirmation"]["value"].abs().max() < 0.02


@pytest.mark.parametrize(
    ("n", "replicates", "note"), [(4, 3, "at least 5"), (6, 1, "unconfirmed"), (6, 4, "unconfirmed")]
)
def test_a_small_run_says_what_it_cannot_show(n, replicates, note):
    assert note in " ".join(attention_heads([planted(n, replicates)]).views[0].notes)


def test_the_figure_says_that_it_patches_the_last_token_alone_where_its_condition_has_more():
    found = planted()

    def notes(offsets):
        chart = attention_heads([replace(found, verdict=replace(found.verdict, offsets=offsets))])
        return " ".join(chart.views[0].notes)

    assert "the last token alone" in notes([-1, -2, -3]) and "token" not in notes([-1])
