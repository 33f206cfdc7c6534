"""What the rules do for a scan: check its pairs, compute its chunks, and sum them up."""

import polars as pl

from bindlib.analysis import scan as summary
from bindlib.errors import BindlibError, within
from bindlib.rules.fetch import open_runner
from bindlib.running.runner import Runner
from bindlib.running.scanning import run_pairs, scan_dataset
from bindlib.store.files import whole_files, write_record
from bindlib.store.parquet import header_of, open_table, write_table
from bindlib.store.results import write_tables
from bindlib.study.batches import failure_among
from bindlib.study.scans import Chunk, Scan


def try_pairs(scan: Scan) -> None:
    runner = open_runner(scan.model)
    with within(f"In `scans.{scan.name}`"):
        pairs = scan_dataset(runner, scan.spec).tokenize(scan.pairs)
    about = {"model": scan.model.name, "site": scan.spec.site}
    write_record(scan.dataset, {"about": about, "tokens": runner.fetched.tokenization.names(pairs[0].original)})


def is_missing(chunk: Chunk, runner: Runner) -> bool:
    if not chunk.scan.dataset.exists():  # a bad pair in any chunk stops its scan before the model is loaded
        try_pairs(chunk.scan)
    return not whole_files(chunk.path.parent, [chunk.path.name])


def compute_chunk(chunk: Chunk, runner: Runner) -> None:
    dataset = scan_dataset(runner, chunk.scan.spec)
    (rows,) = run_pairs(runner, dataset, dataset.tokenize(chunk.scan.pairs[chunk.pairs]), chunk.scan.name)
    write_table(chunk.path, rows, about=runner.provenance(chunk.scan.spec))


def summarize(scan: Scan) -> None:
    if failure := failure_among(chunk.path for chunk in scan.missing):
        raise failure
    files = [open_table(chunk.path) for chunk in scan.chunks]
    if len({header_of(file)["commit"] for file in files}) > 1:
        raise BindlibError(f"{scan.folder} holds rows of two commits of {scan.model.name}. Delete it and run again.")
    rows = pl.concat(
        pl.DataFrame(file.read()).with_columns(pl.col("pair") + chunk.pairs.start)
        for chunk, file in zip(scan.chunks, files, strict=True)
    )
    write_tables(scan.manifest, summary.tabulate(rows), None)
