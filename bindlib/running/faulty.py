"""Set aside the stored replicates that the release which wrote them got wrong, so that they are computed again."""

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
from bindlib.store.parquet import header_of, read_replicate
from bindlib.store.specs import RANDOM, ModelSpec


def set_aside_faulty(subject: Subject, dataset: Dataset, files: Mapping[int, Path]) -> None:
    """`files` are given by their replicates."""
    missing = set(missing_files(list(files.values())))
    for replicate, path in files.items():
        if path not in missing and (fault := _fault(subject, dataset, replicate, pq.ParquetFile(path))):
            set_aside(path)
            print(f"Warning: replicates in {path.parent} are computed again, since {fault}.", file=sys.stderr)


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
