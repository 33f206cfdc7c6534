"""Run a scan's pairs on a model."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from bindlib.designs.scan import ScanDataset
from bindlib.designs.trials import PAIRS_AT_ONCE, Tokenized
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
        yield dataset.rows(chunks[at], done)
