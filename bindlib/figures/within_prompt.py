"""Whether the mechanisms mix inside one prompt, or only on average."""

from collections.abc import Sequence

import polars as pl

from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.within_prompt import MIN_GROUPS
from bindlib.figures.chart import Chart, Panel, chart_each, labelled
from bindlib.figures.subplots import Subplot, arranged, grouped_bars, laid_out, with_levels
from bindlib.figures.theme import COLOURS
from bindlib.store.results import Result

_COLOURS = {name: COLOURS[name] for name in MECHANISMS}


def within_prompt(results: Sequence[Result]) -> Chart:
    return chart_each(results, _mixing)


def _mixing(result: Result) -> Panel:
    def bars(name: str, title: str, x: str, series: str, axes: tuple[str, str]) -> Subplot:
        table = labelled(result, result.tables[f"within_prompt_{name}"].drop_nulls("value"))
        return grouped_bars(title, table, x, series, _COLOURS, axes)

    subplots = [bars("variance", "what a logit varies with", "source", "mechanism", ("source", "share of variance"))]
    if "within_prompt_overlap" in result.tables:
        overlap = bars("overlap", "do two act in one row?", "active", "other", ("where this acts", "overlap"))
        losers = bars("losers", "do losers stand out?", "winner", "loser", ("where this wins", "lead (logits)"))
        subplots = [with_levels(overlap, {0: "picks", 1: "blends"}), losers, *subplots]
    return laid_out(
        arranged(subplots, notes=[*_no_overlap(result), *_no_variance(result)]), barmode="group", bargap=0.25
    )


def _no_overlap(result: Result) -> list[str]:
    if (overlap := result.tables.get("within_prompt_overlap")) is None:
        return [f"Overlaps and leads need neutral groups, and so n of at least {MIN_GROUPS}."]
    return [
        f"No overlap of {other} with {active}: the two are not both shown to have an effect."
        for active, other in overlap.filter(pl.col("value").is_null()).select("active", "other").rows()
    ]


def _no_variance(result: Result) -> list[str]:
    missing = result.tables["within_prompt_variance"].filter(pl.col("value").is_null())["source"]
    note = (
        f"No share of variance for: {', '.join(missing.unique(maintain_order=True))}. That takes rows with "
        "four different indices, cells that repeat across three replicates, and prompts that several rows share."
    )
    return [note] if len(missing) else []
