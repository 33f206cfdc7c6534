"""Whether the mechanisms explain the errors that a model makes by itself (§5)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import polars as pl

from bindlib.experiments.natural_errors.tables import BASELINE, MEASURED, PREDICTED, agreeing_cells, compare, tabulate
from bindlib.figures.chart import Chart, Panel, Text, chart_each, condition_of, labelled
from bindlib.figures.maps import Scale, heatmap
from bindlib.figures.subplots import Subplot, arranged, lines, with_levels
from bindlib.figures.theme import INK, MAGENTA, at, whole_ticks
from bindlib.figures.traces import add_line, hover
from bindlib.store.results import Result
from bindlib.study.analyses import MIXTURE
from bindlib.study.experiment import Experiment, captioned, with_changes

_COLOURS = {MEASURED: INK, PREDICTED: MAGENTA, BASELINE: "#9aa3ad"}
_LEAST_SCALE = 0.05  # of the map of wrong answers, which a model that is always right leaves blank
_QUERIED = "the queried group"
_FIXED = "The mixture is taken as fitted to the grid, so its curves have no band."
_NO_MIXTURE = "The mixture is not shown: that takes a fit to a whole grid of this model, task, target and n."


@captioned("Natural errors", [tabulate], also={"grid": [MIXTURE]}, category="Beyond the paper", rank=320)
def natural_errors(results: Sequence[Result]) -> Chart:
    """No patch is made: every group of each context is asked about. Two panels count answers, as the candidate with the
    highest logit. They give the “accuracy” by the queried position, and “where wrong answers fall”: the share of each
    position's questions that go to each wrong group. Bands are 95% intervals over replicates.

    With no patch the three mechanisms agree, so the mixture, fitted to patched runs alone, predicts a distribution for
    each position. The panels “the right answer's probability” and “where wrong probability lies”, and the table,
    compare it with the measured mean probabilities, beside the baseline of ignoring position, which gives the right
    answer its overall mean probability at every position and spreads the rest evenly. The baseline takes that mean from
    these very runs, which favours it; the score on wrong answers only gives it no such help. The intervals treat the
    fitted mixture as fixed.
    """
    clean = [result for result in results if result.design.kind == "clean"]
    return chart_each(clean, lambda result: _errors(result, _mixture_for(result, results)))


def _mixture_for(clean: Result, results: Sequence[Result]) -> np.ndarray | None:
    grids = (r for r in results if "mixture_cells" in r.tables and condition_of(r) == condition_of(clean))
    fitted = (agreeing_cells(grid.tables["mixture_cells"], clean.design.n_groups) for grid in grids)
    return next((mixture for mixture in fitted if mixture is not None), None)


def _errors(result: Result, mixture: np.ndarray | None) -> Panel:
    n, compared = result.design.n_groups, compare(result.tables["natural_sums"], mixture)
    answers = result.tables["natural_answers"].with_columns(source=pl.lit(MEASURED))
    is_right = pl.col("prediction") == pl.col("i_query")
    subplots = [
        _by_position("accuracy", answers.filter(is_right), "share of answers", n),
        _wrong_answers(answers.filter(~is_right), n),
        _by_position("the right answer's probability", compared["right"], "mean probability", n),
        _by_offset(compared["wrong"]),
    ]
    panel, scores = arranged(subplots, 2), compared["scores"]
    # The mixture's curves lack intervals for a reason of their own.
    notes = [*(panel.notes if answers["low"].has_nulls() else []), _NO_MIXTURE if mixture is None else _FIXED]
    rows = [
        [source, *hover(scores.filter(source=source), count=None)]
        for source in scores["source"].unique(maintain_order=True)
    ]
    data = pl.concat([panel.data, scores.with_columns(panel=pl.lit("JSS"))], how="diagonal_relaxed")
    text = Text(["Prediction", "JSS, all answers", "JSS, wrong answers only"], rows)
    return replace(panel, data=labelled(result, data), text=text, notes=notes)


def _by_position(title: str, table: pl.DataFrame, y: str, n: int) -> Subplot:
    subplot = replace(lines(title, table, "i_query", "source", _COLOURS, y), axes=(_QUERIED, y))
    return with_levels(subplot, {1 / n: "chance"}, range=[0, 1.03])


def _wrong_answers(table: pl.DataFrame, n: int) -> Subplot:
    scale = Scale("share of answers", high=max(_LEAST_SCALE, *table["value"]), colours="Blues")
    subplot = heatmap("where wrong answers fall", table, "prediction", "i_query", n, scale)
    return replace(subplot, axes=("the group answered", _QUERIED))


def _by_offset(table: pl.DataFrame) -> Subplot:
    def render(figure: go.Figure, panel: int) -> None:
        for source, colour in _COLOURS.items():
            for _, side in table.filter(source=source).group_by(pl.col("offset") > 0, maintain_order=True):
                add_line(figure, panel, side, "offset", source, colour)
        figure.update_xaxes(whole_ticks(table["offset"]), **at(figure, panel))

    axes = "the wrong group minus the queried one", "share of the wrong probability"
    return Subplot("where wrong probability lies", table, axes, render)


EXPERIMENT = Experiment(
    "natural_errors", settings={"contexts": 10}, variants=with_changes(kind="clean"), figures=[natural_errors]
)
