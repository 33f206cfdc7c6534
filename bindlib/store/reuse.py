"""Take up replicates that are still right, though they were stored under another spec or name."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from bindlib.store.files import whole_files
from bindlib.store.layout import label, missing_files, replicate_file
from bindlib.store.parquet import header_of, open_table, read_replicate
from bindlib.store.schemas import Replicate, digest_of_draw
from bindlib.store.specs import Design, RunSpec, digest, parse_run_spec

Draw = Callable[[Design, int], Replicate]  # a replicate as it is drawn today, with the seed of a stored design


def stored_as(folder: Path, spec: RunSpec, draw: Draw, is_plugin: bool) -> RunSpec:
    """The spec under which a run's replicates lie. `folder` is its own.

    A spec that says less of how its prompts were made serves too, if the prompts are those that are drawn today.
    """
    if folder.exists():
        return spec
    others = sorted(folder.parent.glob(f"{label(spec.design)}-*/"), key=lambda other: (-len(_names(other)), other))
    for other in others:
        if not (stored := stored_spec(other)) or not other.name.endswith(digest(stored)):
            continue
        if stored.essential == spec:
            return stored
        if is_plugin:
            could_be = stored.essential.without_plugin == spec.without_plugin
        else:
            could_be = stored.essential == replace(spec, frame=None)
        if could_be and _has_draws(other, stored.design, draw):
            return stored
    return spec


def drawn_file(folder: Path, replicate: int, drawn: Replicate) -> Path:
    """The file of a plugin's replicate is named by what was drawn, unless its plain name holds just that."""
    plain, key = replicate_file(folder, replicate), digest_of_draw(drawn)
    if plain.exists() and not missing_files([plain]) and digest_of_draw(read_replicate(open_table(plain))) == key:
        return plain
    return plain.with_stem(f"{plain.stem}-{key}")


def stored_spec(folder: Path) -> RunSpec | None:
    for path in folder.glob("*.parquet"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            return parse_run_spec(header_of(pq.ParquetFile(path))["spec"])
    return None


def _has_draws(folder: Path, design: Design, draw: Draw) -> bool:
    if not (whole := whole_files(folder, _names(folder))):
        return False
    first = folder / min(whole)
    return digest_of_draw(read_replicate(open_table(first))) == digest_of_draw(draw(design, int(first.stem)))


def _names(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("*.parquet") if path.stem.isdigit()]
