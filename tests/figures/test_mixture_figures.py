from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from bindlib.analysis import mixture_scores as scores_analysis
from bindlib.analysis.cell_means import estimate_of
from bindlib.analysis.mixture_model import MIN_SIGMA
from bindlib.experiments.grid import better_mixture as better_analysis
from bindlib.experiments.grid import noise_ceiling as ceiling_analysis
from bindlib.experiments.grid.better_mixture import better_mixture
from bindlib.experiments.grid.mixture import mixture_scores, mixture_weights
from bindlib.experiments.grid.noise_ceiling import noise_ceiling
from bindlib.report.figure_page import stored_views
from bindlib.store.specs import FitSettings
from tests.planted import Planted
from tests.report.captions import caption_faults
from tests.scripted import result

FIGURES = [mixture_scores, mixture_weights, noise_ceiling, better_mixture]


@cache
def analysed(n, replicates, **design):
    run = Planted(n).run(replicates, change=lambda logits, _: logits + 2 * (np.arange(n) == 0), **design)
    tables = {}
    for analysis in (scores_analysis, ceiling_analysis, better_analysis):
        tables |= analysis.tabulate(run, FitSettings(learning_rate=0.3, max_epochs=20, patience=3))
    return result("grid", run, tables)


@pytest.mark.parametrize("figure", FIGURES)
@pytest.mark.parametrize(("n", "replicates"), [(3, 4), (5, 6)])
def test_every_plotted_number_is_in_the_data(figure, n, replicates):
    drawn = figure([analysed(n, replicates)])
    (view,) = drawn.views
    estimates = [trace for trace in view.plot.data if trace.hovertext]
    plotted = {value for trace in estimates for value in (trace.x if trace.orientation == "h" else trace.y)}
    assert plotted
    assert plotted <= set(drawn.data["value"])
    assert drawn.data.write_csv().startswith("model,task,t_entity,n,")


@pytest.mark.parametrize("figure", FIGURES)
def test_a_sparse_grid_leaves_a_note_beside_the_views_that_can_be_drawn(figure):
    sparse, whole = figure([analysed(4, 1, contexts=1), analysed(5, 6)]).views
    assert sparse.plot is None
    assert "cell" in sparse.notes[-1]
    assert whole.plot is not None


@pytest.mark.parametrize("figure", FIGURES)
def test_one_replicate_is_said_to_be_too_few(figure):
    (view,) = figure([analysed(4, 1)]).views
    assert "replicates" in view.notes[-1]
    assert view.notes[-1].endswith("has 1.")


@pytest.mark.parametrize("figure", FIGURES)
def test_a_caption_names_each_panel_by_its_title_and_no_other(figure):
    assert caption_faults(figure.caption, stored_views(figure([analysed(5, 6)]))) == []


def test_no_interval_reaches_a_value_that_its_quantity_cannot_take():
    samples = np.array([[0.98], [0.99], [0.95], [0.999]])
    assert estimate_of(samples)["high"].item() > 1
    assert estimate_of(samples, (0, 1)).equals(estimate_of(samples).with_columns(high=1.0))

    run, settings = Planted(3).run(3, concentration=0.3), FitSettings(learning_rate=0.3, max_epochs=20)
    tables = scores_analysis.tabulate(run, settings) | ceiling_analysis.tabulate(run, settings)
    scores, ceilings = tables["mixture_scores"], tables["noise_ceiling"].filter(pl.col("curve") != "gap")
    assert scores.filter(metric="jss")["high"].max() == ceilings["high"].max() == 1
    assert scores.filter(metric="kl_forward")["low"].min() == 0
    assert tables["mixture_weights"].filter(parameter="sigma")["low"].min() == MIN_SIGMA


def test_the_scores_table_has_the_papers_rows_and_two_more():
    (view,) = mixture_scores([analysed(5, 6)]).views
    assert len(view.text.rows) == 13
    assert view.text.rows[10][0] == "Uniform"
    assert view.text.rows[10][2].startswith("0.000")


@pytest.mark.parametrize("figure", FIGURES)
def test_two_runs_of_one_condition_are_told_apart_on_the_page_and_in_the_data(figure):
    crossed = analysed(5, 6)
    drawn = figure([crossed, replace(crossed, design=replace(crossed.design, kind="paired"))])
    names = ["crossed, run 1", "paired, run 2"]
    assert [view.selectors["run"] for view in drawn.views] == names
    assert drawn.data["run"].unique().sort().to_list() == names
