"""Accuracy under each attention knockout of §C, and the smallest window of layers that works.

The best of many windows looks better than it is. So half of each replicate's contexts, which are drawn
independently, choose a window, and the other half measure it.
"""

from collections.abc import Sequence
from dataclasses import replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.effects import label
from bindlib.analysis.intervals import difference, estimates_in, proportion, ratio
from bindlib.experiments.attention_paths.design import KINDS
from bindlib.figures.chart import Chart, Panel, Text, chart_each, labelled
from bindlib.figures.maps import Scale, column_map
from bindlib.figures.subplots import Subplot, arranged, laid_out, overlaid
from bindlib.figures.theme import at
from bindlib.figures.traces import hover, legend_entry
from bindlib.store.results import Result, Tables
from bindlib.store.runs import Run
from bindlib.store.verdicts import LOW_ACCURACY
from bindlib.study.experiment import Experiment, captioned, with_changes

ENOUGH = 0.8  # of a path's largest drop in accuracy
WINDOW = ["path", "first_layer", "last_layer"]

_HEADER = ["Path", "Clean accuracy", "Cut in all layers", "Smallest window", "Held-out drop in accuracy"]


def tabulate(run: Run) -> Tables:
    counts = pl.concat(_count(*replicate) for replicate in run.replicates())
    whole_model = pl.col("last_layer") - pl.col("first_layer") == pl.max("last_layer")
    held_out = counts.filter("held_out").join(_smallest_windows(counts.filter(~pl.col("held_out"))), on=WINDOW)
    return {
        "knockout_accuracy": proportion(counts, WINDOW, "correct", "rows"),
        "knockout_clean": proportion(counts.filter(whole_model), ["path"], "clean", "rows"),
        "knockout_smallest": _drops(held_out).with_columns(works=pl.col("low") > 0),
    }


def _drops(counts: pl.DataFrame) -> pl.DataFrame:
    lost = ratio(counts, WINDOW, "lost", "rows")
    clean, cut = (estimates_in(proportion(counts, WINDOW, right, "rows")) for right in ("clean", "correct"))
    return lost.with_columns(**difference(clean, cut, estimates_in(lost)).columns())


def _count(prompts: pl.DataFrame, patches: pl.DataFrame) -> pl.DataFrame:
    return (
        label(patches)
        .join(prompts.select(original_id="prompt_id", clean="correct"), on="original_id")
        .group_by(
            "replicate",
            path="condition",
            first_layer="cut_from",
            last_layer=pl.col("cut_to") - 1,
            held_out=(pl.col("replicate") + pl.col("original_id")) % 2 == 1,
        )
        .agg(pl.sum("clean"), correct=(pl.col("prediction") == pl.col("i_query")).sum(), rows=pl.len())
        .cast({"clean": pl.Int64, "correct": pl.Int64})
        .with_columns(lost=pl.col("clean") - pl.col("correct"))
    )


def _smallest_windows(counts: pl.DataFrame) -> pl.DataFrame:
    """Per path on which any window lowers accuracy. A tie goes to the most harmful, then the first."""
    lost = pl.col("lost")
    return (
        counts.group_by(WINDOW)
        .agg(lost.sum())
        .filter(lost > 0, lost >= ENOUGH * lost.max().over("path"))
        .sort(pl.col("last_layer") - pl.col("first_layer"), -lost, "first_layer")
        .unique("path", keep="first")
        .select(WINDOW)
    )


@captioned("Attention paths", [tabulate], paper="§C", category="Representations", rank=280)
def attention_paths(results: Sequence[Result]) -> Chart:
    """Attention along one path is cut in all heads, over a window of layers, and each square is the accuracy that
    remains. Each map's title is a path, in which “→” leads from the tokens that attend to those that they may not see.
    There last is the prompt's last token, query the entities that the question names, match the same entities in the
    context, next the token after them, and answer the right target in the context.

    Half of the contexts choose, for each path, the narrowest window that causes at least 80% of that path's largest
    drop in accuracy. The other half measure its drop from the clean run, and the window works if the 95% interval of
    that drop lies above zero. None is found if no window lowers accuracy on the first half. The maps use both halves.
    """
    return chart_each(map(_without_gates_accuracy, results), _paths)


def _without_gates_accuracy(result: Result) -> Result:
    """The cuts are compared with the accuracy on their own prompts, so that is the one that the page gives."""
    warnings = [warning for warning in result.verdict.warnings if not warning.startswith(LOW_ACCURACY)]
    return replace(result, verdict=replace(result.verdict, warnings=warnings))


def _paths(result: Result) -> Panel:
    accuracy, clean, smallest = (result.tables[f"knockout_{x}"] for x in ("accuracy", "clean", "smallest"))
    drops = smallest.select(*WINDOW, pl.col("value", "low", "high", "rows").name.prefix("drop_"), "works")
    data = accuracy.join(clean.select("path", clean="value"), on="path").join(drops, on=WINDOW, how="left")
    subplots, rows = [], []
    for path, uncut in zip(clean["path"], hover(clean), strict=True):
        windows, chosen = labelled(result, data.filter(path=path).sort(WINDOW)), smallest.filter(path=path)
        everywhere = windows.filter(first_layer=0, last_layer=pl.max("last_layer"))
        subplots.append(_windows(path, windows))
        rows.append([path, uncut, *hover(everywhere, count=None), _finding(chosen), "".join(hover(chosen))])
    panel = laid_out(arranged(subplots, columns=4), showlegend=True)
    uncut = f"With nothing cut, accuracy on these prompts is {hover(clean.top_k(1, by='rows'), count=None)[0]}."
    return replace(panel, text=Text(_HEADER, rows), notes=[uncut, *panel.notes])


def _windows(path: str, windows: pl.DataFrame) -> Subplot:
    subplot = column_map(path, windows, "first_layer", "last_layer", Scale("accuracy"))

    def render(figure: go.Figure, panel: int) -> None:
        for first, last in windows.filter("works").select("first_layer", "last_layer").rows():
            figure.add_scatter(
                x=[first],
                y=[last],
                mode="markers",
                marker={"symbol": "circle-open", "size": 12, "color": "#e4572e", "line_width": 3},
                hoverinfo="skip",
                **legend_entry(figure, "smallest window that works"),
                **at(figure, panel),
            )

    return replace(overlaid(subplot, render), axes=("first layer cut", "last layer cut"))


def _finding(chosen: pl.DataFrame) -> str:
    if chosen.is_empty():
        return "none found"
    window = chosen.row(0, named=True)
    layers = f"layers {window['first_layer']} to {window['last_layer']}"
    if window["works"] is None:
        return f"{layers}, untested: too few replicates for an interval"
    return layers if window["works"] else f"none: {layers} did not hold up"


EXPERIMENT = Experiment(
    "attention_paths",
    kinds=KINDS,
    settings={"contexts": 4, "layer_step": 4, "t_entity": ["first", "last"]},
    variants=with_changes(kind="knockout"),
    figures=[attention_paths],
)
