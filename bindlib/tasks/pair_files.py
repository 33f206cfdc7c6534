"""The rows of a file of prompt pairs: CSV, JSON, JSON Lines or Parquet.

Text goes through Python's own readers. pyarrow's turn an answer like "2020-01-01" into a date, and drop stray quotes.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bindlib.errors import BindlibError
from bindlib.store.text import read_text

MAX_PAIRS = 100_000
MAX_BYTES = 100_000_000

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq")

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_NOT_BLANK = re.compile(r"\S")


def rows_of(path: Path) -> list[Any]:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _parquet_rows(path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return list(_json_rows(_text(path)))
    if suffix in _SEPARATORS:
        return list(_csv_rows(_text(path), _SEPARATORS[suffix]))
    raise BindlibError("its name does not tell its format. Save it as .csv, .tsv, .json, .jsonl or .parquet.")


def require_count(count: int) -> None:
    if not 1 <= count <= MAX_PAIRS:
        raise BindlibError(f"There are {count:,} pairs. Give 1 to {MAX_PAIRS:,}.")


def _text(path: Path) -> str:
    return read_text(path, MAX_BYTES).replace("\r\n", "\n")


def _parquet_rows(path: Path) -> list[dict[str, Any]]:
    try:
        with path.open("rb") as opened:
            if path.stat().st_size > MAX_BYTES:
                raise BindlibError(f"it is over the limit of {MAX_BYTES:,} bytes. Shorten it.")
            file = pq.ParquetFile(opened)
            require_count(file.metadata.num_rows)
            _require_distinct(file.schema_arrow.names)
            return file.read().to_pylist()
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0].rstrip(".")
        raise BindlibError(f"it cannot be read as Parquet: {cause}. Check its path, or write it again.") from None


def _json_rows(text: str) -> Iterator[Any]:
    """Any number of pairs or lists of pairs, one after another, however they are indented."""
    decoder, end = json.JSONDecoder(object_pairs_hook=_json_object), 0
    while found := _NOT_BLANK.search(text, end):
        try:
            parsed, end = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, found.start()) + 1
            raise BindlibError(f"what begins in line {line} is not JSON ({error}). Correct it, or remove it.") from None
        yield from parsed if isinstance(parsed, list) else [parsed]


def _json_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(whole := dict(items)) < len(items):
        _require_distinct([key for key, _ in items])
    return whole


def _require_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BindlibError(f"it has `{repeated[0]}` twice. Give each its own name, such as answer_1 and answer_2.")


def _csv_rows(text: str, separator: str) -> Iterator[dict[str, str]]:
    """A column with no name counts only where it holds something, since spreadsheets save empty ones."""
    csv.field_size_limit(MAX_BYTES)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    rows = (cells for cells in reader if "".join(cells).strip())
    try:
        header = _header(next(rows, []), separator)
        for cells in rows:
            if "".join(cells[len(header) :]).strip():
                raise csv.Error(f"it has more cells than the header, {separator.join(header)[:80]!r}")
            named = enumerate(zip(header, cells, strict=False), 1)
            yield {name or f"column {at}": cell for at, (name, cell) in named if name or cell.strip()}
    except csv.Error as error:
        raise BindlibError(
            f"line {reader.line_num} cannot be read ({error}). {_form(separator)} Put texts in quotes, and double "
            "each quote within them."
        ) from None


def _header(cells: list[str], separator: str) -> list[str]:
    header = [cell.strip().lower() for cell in cells]
    names = [name for name in header if name]
    if len(names) == 1:
        raise BindlibError(f"its first line has only one column, {''.join(cells)[:80]!r}. {_form(separator)}")
    _require_distinct(names)
    return header


def _form(separator: str) -> str:
    between = "commas" if separator == "," else "tabs"
    return f"The file must begin with the columns' names, with no title above them, and have {between} between cells."
