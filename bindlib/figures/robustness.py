"""The U-shape and the leading mechanism, under each of the analyst's choices."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.claims import CLAIMS, concerns
from bindlib.analysis.criteria import SHARE_MARGIN
from bindlib.analysis.robustness import COUNTED, KEPT, flips, layer_name, outcomes, tally
from bindlib.figures.chart import Chart, Panel, Text, chart_each, labelled
from bindlib.figures.subplots import Subplot, arranged, with_levels
from bindlib.figures.theme import INK, MAGENTA, at
from bindlib.figures.traces import error_bars, hover, legend_entry
from bindlib.store.results import Result

_COLOURS = dict(zip(KEPT, (INK, MAGENTA), strict=True))
_SYMBOLS = dict(zip(COUNTED, ("circle", "diamond-open"), strict=True))
_STEP = 0.17  # between the four points of one layer


def robustness(results: Sequence[Result]) -> Chart:
    return chart_each(results, _draw)


def _draw(result: Result) -> Panel:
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
                    f"{text}: {outcome}" for text, outcome in zip(hover(points), points["outcome"], strict=True)
                ],
                hoverinfo="text+name",
                **legend_entry(figure, f"{kept}, {counted}"),
                **at(figure, panel),
            )
        labels = [f"{layer_name(shift)}: {layer}" for layer, shift in ticks.rows()]
        figure.update_xaxes(tickvals=list(range(1, len(ticks) + 1)), ticktext=labels, **at(figure, panel))

    quantity, _, where = table["check"][0].partition(", ")
    subplot = Subplot(f"{table['tokens'][0]}: {where}", table.drop("place"), ("patched layer", quantity), render)
    return with_levels(subplot, {SHARE_MARGIN: ""}, range=[-1.05, 1.05])


def _verdict(table: pl.DataFrame, claim: str) -> list[str]:
    usual = outcomes(table, claim)[""]
    reasons = table.filter(claim=claim, choices="")["reason"].unique(maintain_order=True)
    outcome = "\n".join(filter(None, [usual, *reasons]))
    return [CLAIMS[claim].statement, outcome, tally(table, claim), "\n".join(flips(table, claim, usual)) or "–"]
