"""What the rules do for a scan: check its pairs, compute its chunks, and sum them up."""

import sys
from functools import cache

import polars as pl

from bindlib.analysis import scan as summary
from bindlib.designs.scan import ScanDataset
from bindlib.errors import BindlibError, within
from bindlib.rules.fetch import open_runner
from bindlib.running.runner import Runner
from bindlib.running.scanning import run_pairs, scan_dataset
from bindlib.store.files import write_record
from bindlib.store.parquet import header_of, open_table, write_table
from bindlib.store.results import write_tables
from bindlib.study.batches import failure_among
from bindlib.study.scans import Chunk, Scan
from bindlib.tasks.layouts import layouts_of
from bindlib.tasks.pairs import metric_of, texts_of


def try_pairs(scan: Scan) -> None:
    with within(f"In `scans.{scan.name}`"):
        scan_dataset(open_runner(scan.model), scan.spec).tokenize(scan.pairs)
    about = {"model": scan.model.name, "site": scan.spec.site, "metric": metric_of(scan.pairs)}
    write_record(scan.dataset, {"about": about})


def is_missing(chunk: Chunk, runner: Runner) -> bool:
    """A bad pair in any chunk stops its scan before the model is loaded."""
    if not chunk.scan.dataset.exists() and (fault := _fault_of(chunk.scan)):
        raise BindlibError(fault)
    return not chunk.scan.files([chunk])


@cache
def _fault_of(scan: Scan) -> str | None:
    try:
        try_pairs(scan)
    except BindlibError as error:
        return str(error)
    return None


def compute_chunk(chunk: Chunk, runner: Runner) -> None:
    dataset = scan_dataset(runner, chunk.scan.spec)
    if chunk.scan.early([chunk]) and not _adds_stream(runner, dataset):
        early = open_table(chunk.path)
        rows, about = early.read(), header_of(early)
    else:
        (rows,) = run_pairs(runner, dataset, dataset.tokenize(chunk.scan.pairs[chunk.pairs]), chunk.scan.name)
        about = runner.provenance(chunk.scan.spec)
    write_table(chunk.file(runner.fetched.commit), rows, about=about)


def _adds_stream(runner: Runner, dataset: ScanDataset) -> bool:
    """Whether the scan's submodule adds the residual stream, which an early file has patched along with it."""
    model = runner.load()  # before the engine is imported, since it chooses the GPUs that torch may see
    from bindlib.engine.submodules import find_submodules

    found = find_submodules(model, dataset.spec.module, dataset.layers) if dataset.spec.module else {}
    return any(submodule.residual is not None for submodule in found.values())


def summarize(scan: Scan) -> None:
    fetched, files = open_runner(scan.model).fetched, scan.files(scan.chunks)
    if missing := [chunk.path for chunk in scan.chunks if chunk not in files]:
        unknown = BindlibError(f"Some rows of the scan {scan.name} are missing from {scan.folder}. Run it again.")
        raise failure_among(missing) or unknown
    chunks = (
        pl.DataFrame(open_table(files[chunk]).read()).with_columns(pl.col("pair") + chunk.pairs.start)
        for chunk in scan.chunks
    )
    tables = summary.tabulate(
        pl.concat(chunks, how="diagonal"), pl.DataFrame(layouts_of(scan.pairs, fetched.tokenization))
    )
    tables["texts"] = pl.DataFrame(texts_of(scan.pairs))
    for doubt in summary.doubts(tables["pairs"], metric_of(scan.pairs)):
        print(f"Warning: `scans.{scan.name}`: {doubt}", file=sys.stderr)
    write_tables(scan.manifest, tables, None, fetched.commit)
