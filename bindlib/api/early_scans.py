"""Open a scan whose tables have no layouts, and say which of its numbers are wrong."""

import warnings
from pathlib import Path
from typing import Any

import polars as pl

from bindlib.analysis.scan import CLEAN, tabulate
from bindlib.api.scans import ScanResult
from bindlib.designs.scan import early_fault
from bindlib.store.files import read_record
from bindlib.store.results import Tables
from bindlib.tasks.layouts import layouts_of
from bindlib.tasks.pairs import Pair, metric_of, texts_of
from bindlib.tasks.tokens import Tokenization


def open_early(results: Path, name: str, manifest: Path, tables: Tables, described: dict[str, Any]) -> ScanResult:
    """Its rows stay as they are, and its summary is made from them by layout."""
    rows = tables["rows"].join(tables["pairs"].select("pair", *CLEAN), on="pair", maintain_order="left")
    texts = {}
    if inputs := _inputs(results, name, manifest, described["about"]["model"]):
        pairs, tokenization = inputs
        layouts, metric = pl.DataFrame(layouts_of(pairs, tokenization)), metric_of(pairs)
        texts["texts"] = pl.DataFrame(texts_of(pairs))
        faults = list(dict.fromkeys(filter(None, (early_fault(pair, tokenization) for pair in pairs))))
        if faults:
            metric = metric.replace("log-probability", "single answer's score")
        if len(layouts) > 1 and (rows["position"] >= 0).any():
            faults.append("its page and CSV pool pairs of several layouts by position, though this summary does not")
    else:
        numbers = tables["pairs"]["pair"].to_list()
        layouts = pl.DataFrame({"layout": [0], "pair": [numbers], "tokens": [described["tokens"]]})
        layouts, metric = layouts.cast({"layout": pl.Int32, "pair": pl.List(pl.Int32)}), "stored score"
        faults = [
            "its pairs or its tokenizer are no longer on record, so it is unknown whether it pools several layouts, or "
            "scores a single answer by its logit and not its log-probability, or an answer with a space too many"
        ]
    if faults:
        warnings.warn(
            f"The scan {name!r} was stored by an earlier bindlib: {'; '.join(faults)}. Build it again, which computes "
            "only the rows that are wrong.",
            stacklevel=4,
        )
    return ScanResult(tabulate(rows, layouts) | texts, described["about"] | {"metric": metric})


def _inputs(results: Path, name: str, manifest: Path, model: str) -> tuple[list[Pair], Tokenization] | None:
    """From the record of a study that has this scan, which reaches the study's frozen inputs and its fetched models."""
    for study in map(read_record, sorted(results.glob("studies/*.json"))):
        if str(manifest.relative_to(results)) not in study.get("scans", {}).get(name, []):
            continue
        wanted = (results / path for path in study["reaches"] if path.startswith(("jobs/study-", f"models/{model}/")))
        known = {key: value for path in wanted if path.is_file() for key, value in read_record(path).items()}
        if {"pairs", "tokenization"} <= known.keys():
            pairs = [Pair(**pair | {"answers": tuple(pair["answers"])}) for pair in known["pairs"][name]]
            return pairs, Tokenization(**known["tokenization"])
    return None
