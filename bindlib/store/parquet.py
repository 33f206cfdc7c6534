"""Write and read sealed Parquet files: one per replicate, and one per table of an analysis."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bindlib.store.files import BLANK_SEAL, FORMAT_VERSION, read_whole, require_known_format, seal, write_atomically
from bindlib.store.schemas import PATCHES, PROMPTS, Replicate, build_table
from bindlib.store.specs import RunSpec, parse_run_spec

# One file holds both tables, so that neither can exist without the other. `table` tells their rows apart.
_BOTH = pa.unify_schemas([pa.schema({"table": pa.string()}), PROMPTS, PATCHES])


def write_table(path: Path, *row_groups: pa.Table, about: dict[str, Any] | None = None) -> None:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, row_groups[0].schema, compression="zstd") as writer:
        for rows in row_groups:
            writer.write_table(rows, row_group_size=max(len(rows), 1))
        header = {"format_version": FORMAT_VERSION} | (about or {})
        writer.add_key_value_metadata({"bindlib": json.dumps(header), "checksum": BLANK_SEAL})
    write_atomically(path, seal(path, sink.getvalue().to_pybytes()))


def open_table(path: Path) -> pq.ParquetFile:
    file = pq.ParquetFile(pa.BufferReader(read_whole(path)))
    require_known_format(path, header_of(file)["format_version"])
    return file


def header_of(file: pq.ParquetFile) -> dict[str, Any]:
    return json.loads(file.metadata.metadata[b"bindlib"])


def stored_spec(folder: Path) -> RunSpec | None:
    """None unless it holds a readable replicate of a design."""
    for path in folder.glob("*.parquet"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            return parse_run_spec(header_of(pq.ParquetFile(path))["spec"])
    return None


def specs_beside(folder: Path) -> dict[Path, RunSpec]:
    """Of the stored runs that differ from this one in nothing that a folder's name spells out."""
    others = sorted(folder.parent.glob(f"{folder.name.rpartition('-')[0]}-*/"))
    return {other: spec for other in others if (spec := stored_spec(other))}


def write_replicate(path: Path, replicate: Replicate, about: dict[str, Any]) -> None:
    halves = (
        build_table(_BOTH, len(rows), table=name, **dict(zip(rows.column_names, rows.columns, strict=True)))
        for name, rows in replicate._asdict().items()
    )
    write_table(path, *halves, about=about)


def read_replicate(file: pq.ParquetFile) -> Replicate:
    """A column that the file's format lacks is null."""
    stored = file.read_row_group(1, [name for name in PATCHES.names if name in file.schema_arrow.names])
    patches = build_table(PATCHES, len(stored), **dict(zip(stored.column_names, stored.columns, strict=True)))
    return Replicate(file.read_row_group(0, PROMPTS.names), patches)
