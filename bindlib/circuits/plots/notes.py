"""What every page of a question says beside its plots, and in the first columns of its CSV."""

import json
from collections.abc import Iterable, Mapping

import polars as pl

from bindlib.circuits.summary import doubts
from bindlib.figures.chart import Text
from bindlib.store.results import Tables

TOP = 50  # rows of a ranked table


def about_of(tables: Tables) -> dict[str, str]:
    """The model, and what was asked of it, in words."""
    return tables["about"].drop("kind", "score", strict=False).row(0, named=True)


def notes_of(tables: Tables) -> list[str]:
    asked = ", ".join(f"{name} {value}" for name, value in about_of(tables).items()) + "."
    return [asked, *_example(tables), *(doubts(tables) if "pairs" in tables else ())]


def _example(tables: Tables) -> list[str]:
    if "texts" not in tables:
        return []
    pair = tables["texts"].row(0, named=True)
    marks = json.loads(pair.get("marks") or "{}")
    parts = {
        "original": [pair["original"]],
        "counterfactual": [pair["counterfactual"]] if pair["counterfactual"] else [],
        "answers": pair["answers"],
        "wrong answers": pair.get("wrong_answers"),
    }
    said = [f"{name} {_quoted(texts)}" for name, texts in parts.items() if texts]
    for name, (first, second) in marks.items():
        said.append(f"mark {name} at {_spelled(first)}" + ("" if first == second else f", and at {_spelled(second)}"))
    return [f"The first of {len(tables['texts']):,}: {'; '.join(said)}."]


def _quoted(texts: list[str]) -> str:
    return ", ".join(f"“{text}”" for text in texts[:5]) + (f" and {len(texts) - 5} more" if len(texts) > 5 else "")


def _spelled(mark: int | str) -> str:
    return f"token {mark}" if isinstance(mark, int) else f"“{mark}”"


def estimates(table: pl.DataFrame, value: str = "value", low: str = "low", high: str = "high") -> list[str]:
    """Each with its interval, if it has one."""
    texts = []
    for row in table.iter_rows(named=True):
        text = "" if row[value] is None else f"{row[value]:z.3f}"
        texts.append(text + ("" if row.get(low) is None else f" [{row[low]:z.3f}, {row[high]:z.3f}]"))
    return [text.replace("-", "−") for text in texts]


def ranked(columns: Mapping[str, Iterable[object]]) -> Text:
    """The first rows of some columns, which are given by their headings."""
    rows = zip(range(1, TOP + 1), *columns.values(), strict=False)
    return Text(["Rank", *columns], [["" if cell is None else str(cell) for cell in row] for row in rows])


def exported(tables: Tables, table: pl.DataFrame) -> pl.DataFrame:
    about = about_of(tables)
    return table.select(*(pl.lit(value).alias(name) for name, value in about.items()), pl.exclude(list(about)))
