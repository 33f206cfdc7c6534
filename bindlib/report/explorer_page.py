"""The explorer: any cell of the grid beside the mixture's prediction, with a real pair of prompts."""

import base64
import json
import zlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from bindlib.analysis.effects import CELL, MECHANISMS
from bindlib.figures.chart import Panel, chart_each
from bindlib.figures.settings import with_settings
from bindlib.figures.theme import COLOURS
from bindlib.report.figure_page import Navigation, stored_views
from bindlib.report.glossary import explained
from bindlib.report.pages import write_page
from bindlib.store.files import write_atomically
from bindlib.store.results import Result

_UNIT = 10_000  # probabilities are stored as whole numbers, in these parts of 1


def explorable(results: Sequence[Result]) -> list[Result]:
    return [r for r in results if "explorer_pairs" in r.tables and len(r.tables["mixture_cells"])]


def write_explorer(folder: Path, results: Sequence[Result], navigation: Navigation) -> None:
    """The cells of one condition and one i_P are a compressed script, which the page loads when they are chosen."""
    numbers = count()

    def write(result: Result) -> Panel:
        number, cells = next(numbers), _cells(result)
        for i_p in range(result.design.n_groups):
            data = json.dumps(_slice(result, cells.filter(i_p=i_p)), separators=(",", ":"))
            file, packed = f"explorer/{number}-{i_p}.js", base64.b64encode(zlib.compress(data.encode())).decode()
            write_atomically(folder / file, f'receive("{file}", "{packed}");\n'.encode())
        return Panel(pl.DataFrame())

    views = stored_views(with_settings(chart_each(results, write), results))
    values = {
        "colours": COLOURS,
        "mechanisms": MECHANISMS,
        "unit": _UNIT,
        "words": explained("ℓ i_P t_entity replicate"),
    }
    write_page(folder / "explorer.html", "explorer.html", views=views, navigation=navigation, **values)


def _cells(result: Result) -> pl.DataFrame:
    cells = result.tables["mixture_cells"].join(result.tables["explorer_pairs"], on=CELL, how="left")
    parts = (pl.element().cast(pl.Float64) * _UNIT).round().cast(pl.Int32)
    return cells.sort(CELL).with_columns(pl.col("measured", "predicted").list.eval(parts))


def _slice(result: Result, cells: pl.DataFrame) -> dict[str, Any]:
    """By columns, which compress far better than rows."""
    used = pl.concat([cells["original_id"], cells["counterfactual_id"]])
    prompts = result.tables["explorer_prompts"].filter(pl.col("prompt_id").is_in(used.implode()))
    return {
        "cells": cells.to_dict(as_series=False),
        "prompts": prompts.rows_by_key("prompt_id", named=True, unique=True),
    }
