"""What every page of a question says beside its plots, and in the first columns of its CSV."""

import polars as pl

from bindlib.circuits.summary import doubts
from bindlib.store.results import Tables


def about_of(tables: Tables) -> dict[str, str]:
    """The model, and what was asked of it, in words."""
    return tables["about"].drop("kind", "score", strict=False).row(0, named=True)


def notes_of(tables: Tables) -> list[str]:
    asked = ", ".join(f"{name} {value}" for name, value in about_of(tables).items()) + "."
    return [asked, *(doubts(tables) if "pairs" in tables else ())]


def exported(tables: Tables, table: pl.DataFrame) -> pl.DataFrame:
    about = about_of(tables)
    return table.select(*(pl.lit(value).alias(name) for name, value in about.items()), pl.exclude(list(about)))
