"""Scans of earlier releases. Up to 1.2 a chunk's name held no commit, and a scan's tables had no layouts."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

from bindlib.circuits.metrics import DEFAULT, in_words, scored
from bindlib.circuits.questions import Chunk, Measure, Pairs
from bindlib.circuits.scan import Scan
from bindlib.circuits.summary import CLEAN, tabulate
from bindlib.designs.edits import Site
from bindlib.store.files import read_record
from bindlib.store.layout import missing_files
from bindlib.store.parquet import header_of, open_table, write_table
from bindlib.store.results import Tables
from bindlib.store.schemas import MODULE
from bindlib.tasks.layouts import layouts_of
from bindlib.tasks.pairs import Pair
from bindlib.tasks.tokens import Tokenization

if TYPE_CHECKING:
    from bindlib.running.runner import Runner


def take_up_chunks(runner: "Runner", measure: Measure, pairs: Pairs, chunks: Mapping[Path, Chunk]) -> None:
    """Copy those chunks of 1.2 that are of this commit and still right to their files of today."""
    for path in missing_files(list(chunks)):
        early = path.with_stem(path.stem.partition("-")[0])
        if not isinstance(measure, Scan) or missing_files([early]):
            continue
        about, tokenization = header_of(file := open_table(early)), runner.fetched.tokenization
        if about["commit"] != runner.fetched.commit or any(
            fault_of(pairs.texts[at], tokenization) for at in chunks[path]
        ):
            continue
        if _adds_stream(runner, measure):
            return
        del about["format_version"]
        rows = file.read()
        write_table(path, rows.append_column("mass", pa.nulls(len(rows), pa.float32())), about=about)


def fault_of(pair: Pair, tokenization: Tokenization) -> str | None:
    """What 1.2 got wrong in a pair's rows."""
    tokens = tokenization.following(pair.original, pair.answers)
    if len(tokens) == len(tokens[0]) == 1:
        return "a single answer is scored by its logit, and not by its log-probability"
    if tokens != list(map(tokenization.spaced_as, pair.answers, tokens)):
        return "an answer is scored with a space before it that it does not have"
    return None


def _adds_stream(runner: "Runner", scan: Scan) -> bool:
    """Whether the scan's submodule adds the residual stream, which 1.2 patched along with it."""
    if not (site := Site(scan.site, 0).name).startswith(MODULE):
        return False
    model = runner.load()  # before the engine is imported, since it chooses the GPUs that torch may see
    from bindlib.engine.submodules import find_submodules

    found = find_submodules(model, site.removeprefix(MODULE), scan.layers or range(runner.fetched.n_layers))
    return any(submodule.residual is not None for submodule in found.values())


def upgraded_tables(results: Path, name: str, manifest: Path, tables: Tables, dataset: Path) -> Tables:
    """A stored scan's rows stay as they are. If it has no layouts, it is summed up anew, and its faults are named."""
    described = read_record(dataset)
    if "layouts" in tables:
        return tables | {"about": pl.DataFrame(described["about"])}
    rows = tables["rows"].join(tables["pairs"].select("pair", *CLEAN), on="pair", maintain_order="left")
    texts = {}
    if inputs := _inputs(results, name, manifest, described["about"]["model"]):
        pairs, tokenization = inputs
        layouts, metric = pl.DataFrame(layouts_of(pairs, tokenization)), in_words(DEFAULT, pairs)
        texts["texts"] = pl.DataFrame([vars(pair) for pair in pairs]).select("original", "counterfactual", "answers")
        faults = list(dict.fromkeys(filter(None, (fault_of(pair, tokenization) for pair in pairs))))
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
    about = pl.DataFrame(described["about"] | {"metric": metric})
    plain = [Pair("", "", ())] * len(tables["pairs"])  # none had wrong answers, and its score needs no more of a pair
    return (
        tabulate(scored(rows.with_columns(mass=pl.lit(None, pl.Float32)), DEFAULT, plain), layouts)
        | texts
        | {"about": about}
    )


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
