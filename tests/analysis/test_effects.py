from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from bindlib.analysis import effects, logits
from bindlib.analysis.effects import contrast, label, possible_effects, share, shares, tabulate
from bindlib.store.runs import Run
from bindlib.store.schemas import with_columns
from bindlib.store.specs import Design
from tests.mechanisms import COPY, QUERY, L, P, R, answering
from tests.scripted import scripted_run

POSITIONAL = pl.col("effect") == "positional"
ABSENT = Design("absent", 5, 2, absent=("none", "query", "target", "both"))


def tables_of(choice, design, replicates=3):
    return tabulate(scripted_run(design, answering(choice, design.n_groups), replicates))


@pytest.mark.parametrize("design", [Design("crossed", 5, 2), Design("paired", 5, 2, pairs=10)])
@pytest.mark.parametrize(
    ("choice", "effect"), [(P, "positional"), (L, "lexical"), (R, "reflexive"), (QUERY, "no effect")]
)
def test_a_model_with_one_mechanism_is_labelled_so_at_every_position(design, choice, effect):
    table = shares(tables_of(choice, design)["effects_by_position"], possible_effects(5), ["i_p"])
    assert len(table) == 5 * 5
    assert table["value"].to_list() == (table["effect"] == effect).cast(float).to_list()


def test_an_answer_that_no_index_predicts_is_mixed():
    the_fifth_group = (sum(range(5)) - P - L - R - QUERY) % 5
    counts = tables_of(the_fifth_group, Design("crossed", 5, 2))["effects_by_position"]
    assert set(counts["effect"]) == {"mixed"}


def test_only_cells_with_three_different_indices_count_as_effects():
    tables = tables_of(P, Design("crossed", 5, 2), replicates=2)
    assert tables["effects_by_position"]["count"].sum() == 2 * 5 * 4 * 3
    per_band = tables["effects_agreement"].group_by("agreeing").agg(pl.sum("count"))
    assert per_band["count"].to_list() == [2 * 5 * 4] * 3


def test_a_row_that_asks_about_a_predicted_group_is_neither_distinct_nor_agreeing():
    patches = scripted_run(Design("crossed", 5, 2), answering(P, 5), 1).patches
    rows = label(patches.with_columns(i_query=R))
    assert not rows["distinct"].any()
    assert rows["agreeing"].is_null().all()


def test_mechanisms_that_agree_form_one_band():
    counts = tables_of(L, Design("crossed", 5, 2))["effects_agreement"]
    assert set(counts.select("agreeing", "effect").rows()) == {
        ("positional or lexical", "positional or lexical"),
        ("positional or reflexive", "lexical"),
        ("lexical or reflexive", "lexical or reflexive"),
    }


def test_with_three_groups_lexical_and_reflexive_are_one_band():
    counts = tables_of(L, Design("crossed", 3, 2))["effects_by_position"]
    assert set(counts["effect"]) == {"lexical or reflexive"}
    assert counts["count"].sum() == 3 * (3 * 2)


def test_a_copied_answer_is_reflexive_where_present_and_its_own_effect_where_absent():
    counts = tables_of(COPY, ABSENT)["effects_by_position"]
    assert set(counts.select("condition", "effect").rows()) == {
        ("none", "reflexive"),
        ("query", "reflexive"),
        ("target", "absent answer"),
        ("both", "absent answer"),
    }


@pytest.mark.parametrize("n", [3, 4, 5])
def test_a_guessing_model_shows_exactly_the_possible_effects(n):
    def guess(patches, rng):
        extra = [[rng.normal()] if scored else None for scored in patches["extra_ids"].is_not_null()]
        return {"logits": rng.normal(size=(len(patches), n)), "extra_logits": extra}

    counts = tabulate(scripted_run(replace(ABSENT, n_groups=n), guess, 20))["effects_by_position"]
    for condition in ABSENT.absent:
        assert set(counts.filter(condition=condition)["effect"]) == set(possible_effects(n, condition))


def test_the_confusion_holds_positional_and_mixed_answers_only():
    tables = tables_of((P + 1) % 6, Design("crossed", 6, 2))
    confusion, mixed = tables["effects_confusion"], tables["effects_by_position"].filter(effect="mixed")
    assert (confusion["prediction"] == (confusion["i_p"] + 1) % 6).all()
    assert 0 < confusion["count"].sum() == mixed["count"].sum() < tables["effects_by_position"]["count"].sum()


def test_effects_are_also_counted_by_each_other_index():
    counts = tables_of(pl.when(L == 2).then(L).otherwise(P), Design("crossed", 5, 2))["effects_by_other_index"]
    lexical = shares(counts, ["lexical"], ["index", "position"])
    assert lexical.filter(index="i_l")["value"].to_list() == [0, 0, 1, 0, 0]
    assert lexical.filter(index="i_r")["value"].to_list() == [0.25, 0.25, 0, 0.25, 0.25]


def test_clean_accuracy_counts_each_original_once_and_no_counterfactual():
    run = scripted_run(Design("paired", 5, 2, pairs=8), answering(P, 5), 1)
    ((prompts, patches),) = run.sources
    prompts = with_columns(prompts, correct=[False, None] * 2 + [True, None] * 6)
    counts = tabulate(replace(run, sources=[(prompts, patches)]))["effects_accuracy"]
    assert share(counts, pl.col("correct")).value == 0.75


def test_the_ends_can_be_set_against_the_middle():
    ends = P.is_in([0, 4])
    counts = tables_of(pl.when(ends).then(P).otherwise(L), Design("crossed", 5, 2))["effects_by_position"]
    assert share(counts, POSITIONAL).value == pytest.approx(2 / 5)
    assert contrast(counts, POSITIONAL, ends, ~ends).value == 1


def test_a_contrast_cancels_what_varies_between_replicates():
    by_replicate = pl.when(pl.col("replicate") % 2 == 0).then(P).otherwise(L)
    counts = tables_of(by_replicate, Design("crossed", 5, 2), replicates=4)["effects_by_position"]
    assert share(counts, POSITIONAL).error == pytest.approx(np.std([1, 0, 1, 0], ddof=1) / 2)
    assert contrast(counts, POSITIONAL, P == 0, P == 2).error == 0


def test_no_rows_give_no_share():
    counts = tables_of(P, Design("crossed", 5, 2), replicates=1)["effects_by_position"].clear()
    assert np.isnan(share(counts, POSITIONAL).value)
    assert np.isnan(contrast(counts, POSITIONAL, P == 0, P == 2).value)


def test_a_run_is_read_once_for_its_effects_and_logits_unless_it_is_too_large_to_keep(monkeypatch):
    read, replicates = [], Run.replicates
    monkeypatch.setattr(Run, "replicates", lambda run: read.append(1) or replicates(run))
    found = []
    for at_once, kept, reads in ((10**5, 10**6, 1), (200, 10**6, 2), (200, 300, 4)):
        monkeypatch.setattr(effects, "_ROWS_AT_ONCE", at_once)
        monkeypatch.setattr(effects, "_ROWS_KEPT", kept)
        run = scripted_run(Design("crossed", 5, 2), lambda patches, rng: rng.normal(size=(len(patches), 5)), 5)
        found.append(effects.tabulate(run) | logits.tabulate(run))
        assert len(read) == reads
        for name, table in found[0].items():
            assert_frame_equal(found[-1][name], table)
