"""The U-shape and the leading mechanism, under each of the analyst's choices."""

from dataclasses import replace
from itertools import product
from typing import Annotated, Any

import plotly.graph_objects as go
import polars as pl
from pydantic import BeforeValidator, Field

from bindlib.analysis.claims import CLAIMS, concerns
from bindlib.analysis.criteria import SHARE_MARGIN
from bindlib.analysis.robustness import flips, outcomes, tally
from bindlib.experiments.robustness.design import KINDS
from bindlib.experiments.robustness.tables import COUNTED, KEPT, layer_name, tabulate
from bindlib.figures.chart import Panel, Text, labelled
from bindlib.figures.subplots import Subplot, arranged, with_levels
from bindlib.figures.theme import INK, MAGENTA, at
from bindlib.figures.traces import error_bars, hover, legend_entry
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result
from bindlib.store.specs import Design, from_the_end
from bindlib.study.config import Offsets
from bindlib.study.experiment import REBIND, Experiment, Setting, Settings, captioned
from bindlib.tasks.task import Task

_COLOURS = dict(zip(KEPT, (INK, MAGENTA), strict=True))
_SYMBOLS = dict(zip(COUNTED, ("circle", "diamond-open"), strict=True))
_STEP = 0.17  # between the four points of one layer


@captioned("Robustness of the verdicts", [tabulate], category="Effects", rank=120)
@view_per_run
def robustness(result: Result) -> Panel:
    """Would another analyst reach the same verdict? Each point is one check of the scorecard with its 95% interval, and
    the check holds if that interval lies above the dotted line, at 0.05. Every check is a difference of two shares. A
    panel's title names the tokens that are patched and the check, and within a panel the layer varies. The checks of
    the U-shape are the positional share at the “first position minus the middle”, and at the “last position minus the
    middle”. If the target is the first or the last, “in the middle” gives the lead of one mechanism over the other.

    Black points use all rows, and red ones only those whose original and counterfactual are both answered correctly
    without a patch. Circles count the rows whose four indices differ, as every other figure does. Diamonds count as the
    authors do: rows with i_L = i_R are kept and their answer is lexical, and rows with no effect are dropped.

    A verdict flips if other choices give another outcome than the usual ones. A combination that leaves no rows is not
    run. Some flips are to be expected: after ℓ the patch carries the retrieved answer, which counts as reflexive, and
    well before ℓ it may do nothing, which leaves a check undecided.
    """
    if not result.tables:
        return Panel(pl.DataFrame(), notes=["No row of the run tells the mechanisms apart."])
    claims = [name for name, claim in CLAIMS.items() if claim.varied and concerns(claim, result)]
    table = labelled(result, result.tables["robustness"].filter(pl.col("claim").is_in(claims)).drop("below"))
    if reason := result.verdict.unjudged:
        table = table.with_columns(outcome=pl.lit("not run"), reason=pl.lit(reason))
    checks = table["check"].unique(maintain_order=True)
    subplots = [
        _tile(table.filter(tokens=tokens, check=check))
        for tokens, check in product(table["tokens"].unique(maintain_order=True), checks)
    ]
    verdicts = [_verdict(table, claim) for claim in table["claim"].unique(maintain_order=True)]
    header = ["Claim", "With the usual choices", "Over all combinations", "It flips with"]
    return replace(arranged(subplots, len(checks)), text=Text(header, verdicts))


def _tile(table: pl.DataFrame) -> Subplot:
    ticks = table.select("layer", "shift").unique().sort("layer")
    table = table.with_columns(place=pl.col("layer").rank("dense"))

    def render(figure: go.Figure, panel: int) -> None:
        for step, (kept, counted) in enumerate(product(KEPT, COUNTED)):
            points = table.filter(kept=kept, counted=counted)
            figure.add_scatter(
                x=(points["place"] + (step - 1.5) * _STEP).to_list(),
                y=points["value"].to_list(),
                mode="markers",
                marker={"color": _COLOURS[kept], "symbol": _SYMBOLS[counted], "size": 7},
                error_y=error_bars(points) | {"color": _COLOURS[kept]},
                hovertext=[
                    f"patched layer: {layer}<br>{text}: {outcome}"
                    for layer, text, outcome in zip(points["layer"], hover(points), points["outcome"], strict=True)
                ],
                hoverinfo="text+name",
                **legend_entry(figure, f"{kept}, {counted}"),
                **at(figure, panel),
            )
        labels = [f"{layer_name(shift)}: {layer}" for layer, shift in ticks.rows()]
        figure.update_xaxes(tickvals=list(range(1, len(ticks) + 1)), ticktext=labels, **at(figure, panel))

    quantity, _, where = table["check"][0].partition(", ")
    axes = "patched layer", quantity if "minus" in quantity else f"difference in {quantity}"
    subplot = Subplot(f"{table['tokens'][0]}: {where}", table.drop("place"), axes, render)
    return with_levels(subplot, {SHARE_MARGIN: f"needed: {SHARE_MARGIN}"}, range=[-1.05, 1.05])


def _verdict(table: pl.DataFrame, claim: str) -> list[str]:
    usual = outcomes(table, claim)[""]
    reasons = table.filter(claim=claim, choices="")["reason"].unique(maintain_order=True)
    outcome = "\n".join(filter(None, [usual, *reasons]))
    return [CLAIMS[claim].statement, outcome, tally(table, claim), "\n".join(flips(table, claim, usual)) or "–"]


def _as_sets(given: Any) -> Any:
    """Bare numbers are one set, as they are for a model."""
    is_nested = isinstance(given, list) and (not given or any(isinstance(item, list) for item in given))
    return given if is_nested else [given]


_Sets = Annotated[list[Offsets], Field(max_length=16), BeforeValidator(_as_sets)]


def choices(plain: Design, entry: Settings, task: Task) -> list[Design]:
    """ℓ and the condition's own offsets are always among them, since the others are compared with those."""
    offsets = tuple(sorted({from_the_end(some) for some in entry["offsets"]}))
    shifts, layers = tuple(sorted({0, *entry["shifts"]})), tuple(sorted(set(entry["layers"])))
    return [plain.changed(shifts=shifts, layers=layers, offsets=offsets, keep_ties=True, score_counterfactuals=True)]


EXPERIMENT = Experiment(
    "robustness",
    kinds=KINDS,
    settings=REBIND | {"shifts": [-2, -1, 0, 1], "layers": [], "offsets": Setting([[-1], [-1, -2, -3, -4]], _Sets)},
    variants=choices,
    figures=[robustness],
)
