"""Run a scan's pairs on a model."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from bindlib.designs.scan import PAIRS_AT_ONCE, ScanDataset, Tokenized
from bindlib.errors import BindlibError
from bindlib.running.runner import Runner
from bindlib.store.specs import ScanSpec


def scan_dataset(runner: Runner, spec: ScanSpec) -> ScanDataset:
    fetched = runner.fetched
    return ScanDataset(spec, fetched.tokenization, fetched.n_layers, fetched.n_heads, runner.beyond_context)


def run_pairs(runner: Runner, dataset: ScanDataset, pairs: Sequence[Tokenized], name: str) -> Iterator[pa.Table]:
    """The rows of each chunk, in which the pairs count from 0."""
    chunks = [pairs[start : start + PAIRS_AT_ONCE] for start in range(0, len(pairs), PAIRS_AT_ONCE)]
    what = f"{runner.name}, {name}"
    for at, done in runner.compute(lambda at: dataset.tables(chunks[at]), range(len(chunks)), what, "chunks"):
        require_finite(runner, done.prompts["clean_mass"].to_numpy())  # which is of the whole vocabulary
        yield dataset.rows(chunks[at], done)


def require_finite(runner: Runner, values: np.ndarray | float) -> None:
    if not np.isfinite(values).all():
        raise BindlibError(
            f"{runner.spec.source} gives values that are not finite in {runner.spec.dtype}. Set `dtype` to one with a "
            "wider range (bfloat16 or float32), or check its weights."
        )
