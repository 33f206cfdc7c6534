from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bindlib.experiments.natural_errors import tables as natural_errors
from bindlib.experiments.natural_errors.experiment import natural_errors as figure_of
from bindlib.store.specs import Design
from tests.scripted import result, scripted_run

N = 4
# [query, answer]: the middle groups lean towards the next one, and group 2 loses to it.
LOST = np.array([[0.94, 0.02, 0.02, 0.02], [0.05, 0.6, 0.3, 0.05], [0.05, 0.05, 0.3, 0.6], [0.02, 0.02, 0.02, 0.94]])


def clean(distributions, replicates=3):
    design = Design("clean", N, 2, contexts=2)
    run = scripted_run(design, lambda patches, _: np.log(distributions[patches["i_query"]]), replicates)
    return result("natural_errors", run, natural_errors.tabulate(run))


def grid(predicted, model="scripted"):
    cells = pl.DataFrame({"i_p": range(N), "i_l": range(N), "i_r": range(N), "predicted": predicted.tolist()})
    others = cells.with_columns(i_r=(pl.col("i_r") + 1) % N, predicted=pl.col("predicted").reverse())
    tables = {"mixture_cells": pl.concat([others, cells.reverse()])}
    return replace(clean(LOST, 1), model=model, design=Design("crossed", N, 2), tables=tables)


def scores(*results):
    rows = figure_of(results).data.filter(panel="JSS")
    return {(source, answers): value for source, answers, value in rows["source", "answers", "value"].rows()}


def test_answers_are_counted_by_argmax_and_probabilities_are_averaged():
    data = figure_of([clean(LOST)]).data.filter(source="measured")
    assert data.filter(panel="accuracy")["value"].to_list() == [1, 1, 0, 1]
    wrong = data.filter(pl.col("value") > 0, panel="where wrong answers fall")
    assert wrong.select("i_query", "prediction", "rows").rows() == [(2, 3, 6)]
    right = data.filter(panel="the right answer's probability")["value"]
    assert right.to_list() == pytest.approx(np.diag(LOST))
    assert data.filter(offset=1)["value"].item() == pytest.approx(0.92 / 1.22)


def test_the_true_mixture_scores_1_and_beats_the_baseline():
    found = scores(clean(LOST), grid(LOST))
    assert (found["mixture", "all"], found["mixture", "wrong"]) == pytest.approx((1, 1))
    assert found["mixture − ignoring position", "wrong"] > 0.05


def test_the_mixtures_curves_claim_no_interval():
    curves = figure_of([clean(LOST), grid(LOST)]).data.filter(pl.col("panel") != "JSS")
    assert (curves["low"].is_null() == (curves["source"] == "mixture")).all()


def test_the_baseline_wins_where_errors_ignore_position():
    found = scores(clean(0.1 + 0.6 * np.eye(N)), grid(LOST))
    assert found["ignoring position", "all"] == pytest.approx(1)
    assert found["mixture − ignoring position", "all"] < -0.05


def test_another_models_mixture_is_not_used():
    figure = figure_of([clean(LOST, 1), grid(LOST, model="other")])
    (view,) = figure.views
    assert "mixture" not in figure.data["source"] and any("mixture is not shown" in note for note in view.notes)
