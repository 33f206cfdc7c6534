"""`scan`: patch the caller's own prompt pairs, in memory."""

import warnings
from collections.abc import Iterable
from typing import Any

import polars as pl

from bindlib.analysis import scan as summary
from bindlib.api.arguments import given_pairs
from bindlib.api.models import LoadedModel, running, within
from bindlib.api.scans import ScanResult
from bindlib.designs.trials import PAIRS_AT_ONCE
from bindlib.errors import BindlibError
from bindlib.running.scanning import run_pairs, scan_dataset
from bindlib.study.config import ScanSettings, validate
from bindlib.tasks.layouts import layouts_of
from bindlib.tasks.pairs import metric_of, texts_of


def scan(
    model: LoadedModel,
    pairs: Any,
    site: str = "residual",
    positions: str | int | Iterable[int] = "each",
    layers: int | Iterable[int] | None = None,
    *,
    basis: Any = None,
) -> ScanResult:
    """Write each counterfactual's states into its original, one layer and one position or head at a time.

    `pairs` is a list, a data frame, or a file, with `original`, `counterfactual` and `answers`.
    A pair counts by the logit difference of its answers, or by the log-probability of its only one.
    `site` is "residual", "heads", "attention" or "module:" and the name of a block's submodule.
    `positions` is "each", "all" at once, "last", or a list; a negative one counts from the end.
    With a `basis`, [hidden, rank], only the part of the residual stream within its span is patched.
    """
    spec = validate({"site": site, "positions": _plain(positions), "layers": _plain(layers)}, ScanSettings).spec
    if basis is not None and site != "residual":
        raise BindlibError(f"site is {site!r}, but a basis is one of the residual stream. Leave either out.")
    pairs = given_pairs(pairs)
    with running(within(model, basis)) as runner:
        dataset = scan_dataset(runner, spec)
        tokenized = dataset.tokenize(pairs)
        rows = pl.concat(
            pl.DataFrame(chunk).with_columns(pl.col("pair") + at * PAIRS_AT_ONCE)
            for at, chunk in enumerate(run_pairs(runner, dataset, tokenized, "scan"))
        )
    tables = summary.tabulate(rows, pl.DataFrame(layouts_of(pairs, dataset.tokenization)))
    tables["texts"] = pl.DataFrame(texts_of(pairs))
    about = {"model": runner.name, "site": site, "metric": metric_of(pairs)}
    for doubt in summary.doubts(tables["pairs"], about["metric"]):
        warnings.warn(doubt, stacklevel=2)
    return ScanResult(tables, about, basis)


def _plain(given: Any) -> Any:
    """Ranges and arrays, as the lists that a config would hold."""
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(map(_plain, given)) if isinstance(given, Iterable) and not isinstance(given, str) else given
