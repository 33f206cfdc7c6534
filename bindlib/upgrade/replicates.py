"""Replicates of earlier releases, whose specs hashed a revision, unused instructions, no frame, or a plugin's code."""

import json
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq
from tokenizers import models

from bindlib.designs import draw_replicate
from bindlib.designs.builder import Dataset
from bindlib.designs.subject import Subject
from bindlib.store.files import set_aside
from bindlib.store.layout import missing_files
from bindlib.store.parquet import header_of, open_table, read_replicate, specs_beside, write_replicate
from bindlib.store.schemas import digest_of_draw
from bindlib.store.specs import RANDOM, ModelSpec, canonical


def upgrade_run(subject: Subject, dataset: Dataset, files: Mapping[int, Path]) -> None:
    """`files` are where a run's replicates belong today, by their numbers."""
    spec, missing = subject.spec_of(dataset), set(missing_files(list(files.values())))
    alike = (
        [folder for folder, other in specs_beside(subject.folder(spec)).items() if other.may_be(spec)]
        if missing
        else []
    )
    for replicate, path in files.items():
        if path in missing:
            stored = [
                old for folder in alike for old in folder.glob(f"{replicate:04d}*.parquet") if not missing_files([old])
            ]
            _take_up(subject, dataset, replicate, stored, path)
        elif fault := _fault(subject, dataset, replicate, pq.ParquetFile(path)):
            set_aside(path)
            print(f"Warning: replicates in {path.parent} are computed again, since {fault}.", file=sys.stderr)


def _take_up(subject: Subject, dataset: Dataset, replicate: int, stored: list[Path], path: Path) -> None:
    """Copy the first that holds just what is drawn today. Its header still names the release that computed it."""
    drawn = digest_of_draw(draw_replicate(dataset, replicate)) if stored else None
    for file in map(open_table, stored):
        if digest_of_draw(done := read_replicate(file)) == drawn and not _fault(subject, dataset, replicate, file):
            about = header_of(file) | {"spec": canonical(subject.spec_of(dataset))}
            del about["format_version"]
            write_replicate(path, done, about)
            return


def _fault(subject: Subject, dataset: Dataset, replicate: int, file: pq.ParquetFile) -> str | None:
    release, spec = header_of(file)["versions"]["bindlib"], subject.spec
    if release.startswith("1.0.") and spec.engine == "fast" and _scales_by_place(spec, subject.fetched.commit):
        return f"bindlib {release} let this model take a token's place in a batch for its position"
    if release.startswith("1.1.") and not isinstance(dataset.tokenization.backend.model, models.BPE):
        stored, drawn = read_replicate(file).prompts, draw_replicate(dataset, replicate).prompts
        if stored["token_ids"].to_pylist() != drawn["token_ids"].to_pylist():
            return f"bindlib {release} split some prompts otherwise than the tokenizer does"
    return None


@cache
def _scales_by_place(spec: ModelSpec, commit: str | None) -> bool:
    """Such a model scales its queries from the place `floor_scale` on. No replicate records the size of its batches."""
    from bindlib.engine.sources import locate

    if spec.source.startswith(RANDOM):
        return False
    config = json.loads((locate(spec.source, spec.revision, commit).weights / "config.json").read_bytes())
    config |= config.get("text_config") or {}
    return "floor_scale" in config and bool(config.get("attn_temperature_tuning", True))
