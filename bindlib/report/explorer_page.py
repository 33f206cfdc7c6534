"""The explorer: any cell of the grid beside the mixture's prediction, with a real pair of prompts."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from bindlib.analysis.effects import CELL, MECHANISMS
from bindlib.figures.chart import Panel, chart_each
from bindlib.figures.theme import COLOURS
from bindlib.report.figure_page import Navigation
from bindlib.report.pages import write_page
from bindlib.store.files import write_atomically
from bindlib.store.results import Result


def explorable(results: Sequence[Result]) -> list[Result]:
    return [r for r in results if "explorer_pairs" in r.tables and len(r.tables["mixture_cells"])]


def write_explorer(folder: Path, results: Sequence[Result], navigation: Navigation) -> None:
    """Each condition's data is a script of its own, which the page loads when it is chosen."""
    files: list[str] = []

    def write(result: Result) -> Panel:
        files.append(file := f"explorer/{len(files)}.js")
        # Browsers read a JSON string much faster than the same object as code.
        data = json.dumps(json.dumps(_data(result), separators=(",", ":")))
        write_atomically(folder / file, f'receive("{file}", JSON.parse({data}));\n'.encode())
        return Panel(pl.DataFrame())

    written = zip(chart_each(results, write).views, files, strict=True)
    views = [{"selectors": view.selectors, "notes": view.notes, "file": file} for view, file in written]
    values = {"colours": COLOURS, "mechanisms": MECHANISMS}
    write_page(folder / "explorer.html", "explorer.html", views=views, navigation=navigation, **values)


def _data(result: Result) -> dict[str, Any]:
    tables = result.tables
    cells = (
        tables["mixture_cells"]
        .join(tables["explorer_pairs"], on=CELL, how="left", maintain_order="left")
        .select(
            pl.concat_str(CELL, separator=",").alias("cell"),
            pl.col("measured", "predicted").list.eval(pl.element().cast(pl.Float64).round(4)),
            pl.exclude(*CELL, "measured", "predicted"),
        )
    )
    return {
        "n": result.design.n_groups,
        "cells": cells.rows_by_key("cell", named=True, unique=True),
        "prompts": tables["explorer_prompts"].rows_by_key("prompt_id", named=True, unique=True),
    }
