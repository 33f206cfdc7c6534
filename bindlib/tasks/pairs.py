"""Read the prompt pairs of a scan: from a list, a data frame, CSV or JSON Lines. Their text is kept exactly."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bindlib.errors import BindlibError, within
from bindlib.store.text import read_text

MAX_PAIRS = 100_000
MAX_ANSWERS = 1_000  # of one pair
MAX_BYTES = 100_000_000

_PROMPTS = ("original", "counterfactual")


@dataclass(frozen=True)
class Pair:
    original: str
    counterfactual: str
    answers: tuple[str, ...]


def read_pairs(given: Any) -> list[Pair]:
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        with within(str(path)[:200]):
            text = read_text(path, MAX_BYTES).replace("\r\n", "\n")
            return read_pairs(list(_json_rows(text) if text.lstrip().startswith(("{", "[")) else _csv_rows(text)))
    if hasattr(given, "to_dicts") or hasattr(given, "iterrows"):  # polars or pandas
        given = given.to_dicts() if hasattr(given, "to_dicts") else given.to_dict("records")
    if not isinstance(given, Sequence):
        raise BindlibError(f"pairs is a {type(given).__name__}. Give a list of pairs, a data frame, or a file's path.")
    if not 1 <= len(given) <= MAX_PAIRS:
        raise BindlibError(f"There are {len(given):,} pairs. Give 1 to {MAX_PAIRS:,}.")
    return [_pair(number, row) for number, row in enumerate(given)]


def _pair(number: int, row: Any) -> Pair:
    with within(f"Pair {number} (counted from 0)"):
        if not isinstance(row, Mapping) or not all(isinstance(row.get(key), str) and row[key] for key in _PROMPTS):
            raise BindlibError("it needs `original` and `counterfactual`, each a text, and `answers`.")
        answers = _answers(row)
        if not 1 <= len(answers) <= MAX_ANSWERS or not all(isinstance(answer, str) and answer for answer in answers):
            raise BindlibError(f'give 1 to {MAX_ANSWERS:,} `answers` as a list of texts, such as [" Mary", " John"].')
        if len(set(answers)) < len(answers):
            raise BindlibError("it has an answer twice. Keep one.")
    return Pair(row["original"], row["counterfactual"], tuple(answers))


def _answers(row: Mapping[str, Any]) -> list[Any]:
    """A list, which in a CSV is written as JSON or as Python prints it; or the columns answer_1, answer_2 and so on."""
    if "answers" not in row:
        numbered = {int(at[1]): row[key] for key in row if (at := re.fullmatch(r"answer[_ ]?(\d+)", str(key)))}
        given = [numbered[at] for at in sorted(numbered)] or [row.get("answer")]
        while given and (given[-1] in ("", None) or given[-1] != given[-1]):  # pandas leaves a NaN
            given.pop()
        return given
    answers = row["answers"]
    for parse in (json.loads, _as_python) if isinstance(answers, str) else ():
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            return parsed if isinstance(parsed := parse(answers), list) else []
    return list(answers) if hasattr(answers, "__iter__") and not isinstance(answers, str | Mapping | set) else []


def _as_python(text: str) -> Any:
    """Python would join two texts with no comma between them, as numpy prints them."""
    return None if re.search(r"""[^\[,\s]\s*['"]\s+['"]""", text) else ast.literal_eval(text)


def _json_rows(text: str) -> Iterator[Any]:
    for number, line in enumerate([text] if text.lstrip().startswith("[") else text.split("\n"), 1):
        try:
            parsed = json.loads(line) if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise BindlibError(f"line {number} is not JSON ({error}). Correct it.") from None
        yield from parsed if isinstance(parsed, list) else [parsed]


def _csv_rows(text: str) -> Iterator[dict[str, str]]:
    """The header is the first line that names both prompts, with whichever separator does."""
    csv.field_size_limit(MAX_BYTES)
    for separator in ",;\t|":
        lines = io.StringIO(text, newline="")
        names = ([cell.strip().lower() for cell in cells] for cells in csv.reader(lines, delimiter=separator))
        if header := next((found for found in names if set(_PROMPTS) <= set(found)), None):
            if any(name and header.count(name) > 1 for name in header):
                raise BindlibError("its header has a column twice. Give each its own name, such as answer_1.")
            yield from _below(header, csv.reader(lines, delimiter=separator, strict=True))
            return
    raise BindlibError("no line names the columns original and counterfactual. Add a header.")


def _below(header: list[str], reader: Any) -> Iterator[dict[str, str]]:
    try:
        for cells in (cells for cells in reader if "".join(cells).strip()):
            if "".join(cells[len(header) :]).strip():
                raise csv.Error("it has more cells than the header")
            yield dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise BindlibError(
            f"line {reader.line_num} below the header cannot be read ({error}). Put its texts in quotes, and double "
            "each quote within them."
        ) from None
