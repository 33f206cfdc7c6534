"""A run as a figure sees it: its condition, the gate's verdict and its analysed tables."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from bindlib.store.files import read_record, write_record
from bindlib.store.layout import missing_files
from bindlib.store.parquet import open_table, write_table
from bindlib.store.setups import Setup
from bindlib.store.specs import Design
from bindlib.store.verdicts import Verdict

Tables = dict[str, pl.DataFrame]

_FURTHER = "further.runs.parquet"  # beside an analysis's tables


@dataclass(frozen=True)
class Result:
    experiment: str
    model: str
    task: str
    design: Design
    replicates: int
    verdict: Verdict
    failure: str | None  # why the run was not made; it then has no tables
    tables: Mapping[str, pl.DataFrame]
    setup: Setup = field(default_factory=Setup)
    offsets: tuple[int, ...] | None = (-1,)  # the verdict's tokens; None if this design does not patch them

    @property
    def settings(self) -> dict[str, Any]:
        """A plugin's own, as the config gives them."""
        return json.loads(self.design.settings)

    @property
    def n_roles(self) -> int:
        return len(self.verdict.pools)


def write_tables(manifest: Path, tables: Tables, failure: str | None, run: str | None = None) -> None:
    """One Parquet file per table, in a folder named like the manifest, which is written last and names their `run`."""
    for name, table in tables.items():
        write_table(manifest.with_suffix("") / f"{name}.parquet", table.to_arrow())
    write_record(manifest, {"tables": list(tables), "failure": failure, "run": run})


def further_runs(manifest: Path) -> list[str]:
    """The folders of the runs that an analysis has asked for, whether or not it has finished."""
    path = manifest.with_suffix("") / _FURTHER
    return [] if missing_files([path]) else open_table(path).read()["folder"].to_pylist()


def note_further(manifest: Path, folders: set[str]) -> None:
    listed = pl.DataFrame({"folder": sorted({*further_runs(manifest), *folders})})
    write_table(manifest.with_suffix("") / _FURTHER, listed.to_arrow())


def read_tables(manifest: Path) -> tuple[Tables, str | None]:
    record, folder = read_record(manifest), manifest.with_suffix("")
    tables = {name: pl.DataFrame(open_table(folder / f"{name}.parquet").read()) for name in record["tables"]}
    return tables, record["failure"]
