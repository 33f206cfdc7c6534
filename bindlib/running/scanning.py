"""Run a scan's pairs on a model."""

import warnings
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from bindlib.designs.scan import PAIRS_AT_ONCE, ScanDataset, Tokenized
from bindlib.running.runner import Runner
from bindlib.store.specs import ScanSpec
from bindlib.study.config import GateConfig


def scan_dataset(runner: Runner, spec: ScanSpec) -> ScanDataset:
    fetched = runner.fetched
    return ScanDataset(spec, fetched.tokenization, fetched.n_layers, fetched.n_heads, runner.beyond_context)


def run_pairs(runner: Runner, dataset: ScanDataset, pairs: Sequence[Tokenized], name: str) -> Iterator[pa.Table]:
    """The rows of each chunk, in which the pairs count from 0."""
    chunks = [pairs[start : start + PAIRS_AT_ONCE] for start in range(0, len(pairs), PAIRS_AT_ONCE)]
    what = f"{runner.name}, {name}"
    for at, done in runner.compute(lambda at: dataset.tables(chunks[at]), range(len(chunks)), what, "chunks"):
        if at == 0 and (mass := pc.max(done.prompts["clean_mass"][:2]).as_py()) < GateConfig().min_mass:
            warnings.warn(
                f"The candidates hold only {mass:.2g} of the probability in a pair of {name}. Check that its answers "
                "begin with a space where they need one, and that its prompts do not end with one.",
                stacklevel=2,
            )
        yield dataset.rows(chunks[at], done)
