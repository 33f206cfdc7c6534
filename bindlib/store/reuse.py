"""Take up replicates that are still right, though their spec is spelled otherwise or lacks its frame."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from bindlib.store.files import whole_files
from bindlib.store.layout import label
from bindlib.store.parquet import header_of, open_table, read_replicate
from bindlib.store.schemas import Replicate
from bindlib.store.specs import RunSpec, digest, parse_run_spec


def stored_as(folder: Path, spec: RunSpec, draw: Callable[[int], Replicate]) -> RunSpec:
    """The spec under which a run's replicates lie. `folder` is its own, and `draw` gives a replicate's prompts."""
    if folder.exists():
        return spec
    others = sorted(folder.parent.glob(f"{label(spec.design)}-*/"), key=lambda other: (-len(_names(other)), other))
    for other in others:
        if not (stored := stored_spec(other)) or not other.name.endswith(digest(stored)):
            continue
        if stored.essential == spec or (stored.essential == replace(spec, frame=None) and _has_prompts(other, draw)):
            return stored
    return spec


def stored_spec(folder: Path) -> RunSpec | None:
    for path in folder.glob("*.parquet"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            return parse_run_spec(header_of(pq.ParquetFile(path))["spec"])
    return None


def _has_prompts(folder: Path, draw: Callable[[int], Replicate]) -> bool:
    if not (whole := whole_files(folder, _names(folder))):
        return False
    first, columns = folder / min(whole), ["token_ids", "candidate_ids"]
    stored, drawn = read_replicate(open_table(first)).prompts, draw(int(first.stem)).prompts
    return stored.select(columns).to_pylist() == drawn.select(columns).to_pylist()


def _names(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("*.parquet") if path.stem.isdigit()]
