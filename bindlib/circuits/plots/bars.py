"""Interventions as bars, and a circuit that is kept alone as one."""

import polars as pl

from bindlib.circuits.plots.notes import exported, notes_of
from bindlib.figures.chart import Chart, Panel, View
from bindlib.figures.subplots import arranged, bars
from bindlib.store.results import Tables


def chart(tables: Tables) -> Chart:
    return Chart([View({}, drawn(tables).plot, None, notes_of(tables))], exported(tables, tables["summary"]))


def drawn(tables: Tables) -> Panel:
    """The shares. Where no counterfactual gives a gap to restore, the changes."""
    table, metric = tables["summary"], tables["about"]["metric"][0]
    measure = f"share of the {metric} restored"
    if "faithfulness" in table.columns or not table["pairs"].sum():
        name = "faithfulness" if "faithfulness" in table.columns else "change"
        table = table.with_columns(value=name, low=f"{name}_low", high=f"{name}_high", pairs=len(tables["pairs"]))
        measure = name if name == "faithfulness" else f"change of the {metric}"
    table = table.with_columns(rows="pairs", series=pl.lit(metric))
    return arranged([bars(f"{table['pairs'].max()!s} pairs", table, "intervention", "series", measure)])
