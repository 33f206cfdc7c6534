"""Read the prompt pairs of a scan: from a list, a data frame or a file. Their text is kept exactly."""

import ast
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from bindlib.errors import BindlibError, within
from bindlib.tasks.marks import Marks, read_marks
from bindlib.tasks.pair_files import PROMPTS, require_count, rows_of

MAX_ANSWERS = 1_000  # of one pair

_ANSWERS = re.compile(r"answers|answer(?:[_ ]?(\d+))?")
# Such as wrong_answers or answer_b, but neither answer_type nor n_answers, which only describe the answers.
_LIKE_ANSWERS = re.compile(r"(?!(n|num|has)_).*answers?([\W_]*\d+|[\W_]+([a-z]|wrong|right|(in)?correct))?\s*", re.I)


@dataclass(frozen=True)
class Pair:
    original: str
    counterfactual: str  # empty if there is none
    answers: tuple[str, ...]
    marks: Marks = field(default_factory=dict, compare=False)  # they change no logit, so they are in no chunk's hash

    @property
    def prompts(self) -> tuple[str, str]:
        """The original stands in for a counterfactual that is not given."""
        return self.original, self.counterfactual or self.original


def metric_of(pairs: Sequence[Pair]) -> str:
    """What a scan of these pairs measures, in the words of its plot."""
    kinds = {"log-probability" if len(pair.answers) == 1 else "logit difference" for pair in pairs}
    return " or ".join(sorted(kinds, reverse=True))


def texts_of(pairs: Sequence[Pair]) -> list[dict[str, Any]]:
    """What a result keeps of its pairs, so that any of its rows can be run again."""
    return [
        {"original": one.original, "counterfactual": one.counterfactual, "answers": list(one.answers)} for one in pairs
    ]


@cache
def _print_once(warning: str) -> None:
    """A build reads its study more than once."""
    print(f"Warning: {warning}", file=sys.stderr)


def read_pairs(given: Any, warn: Callable[[str], None] = _print_once, needs_counterfactual: bool = True) -> list[Pair]:
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        with within(str(path)[:200]):
            return read_pairs(rows_of(path), lambda warning: warn(f"{path}: {warning}"), needs_counterfactual)
    is_frame = hasattr(given, "to_dicts") or hasattr(given, "iterrows")  # polars or pandas
    if not is_frame and not isinstance(given, Sequence):
        raise BindlibError(f"pairs is a {type(given).__name__}. Give a list of pairs, a data frame, or a file's path.")
    require_count(len(given))
    if is_frame:
        given = given.to_dicts() if hasattr(given, "to_dicts") else given.to_dict("records")
    pairs = [_pair(number, row, needs_counterfactual) for number, row in enumerate(given)]
    keys = dict.fromkeys(key for row in given for key in row)
    if unused := [key for key in keys if key not in (*PROMPTS, "marks") and not _ANSWERS.fullmatch(str(key))]:
        warn(f"Nothing uses {_listed(unused)}. Only `original`, `counterfactual`, `answers` and `marks` are read.")
    return pairs


def in_pair(number: int) -> AbstractContextManager[None]:
    """Say in which pair a fault lies."""
    return within(f"Pair {number} (counted from 0)")


def _pair(number: int, row: Any, needs_counterfactual: bool) -> Pair:
    with in_pair(number):
        if not isinstance(row, Mapping):
            raise BindlibError(f"it is {row!r:.80}. Give it the keys `original`, `counterfactual` and `answers`.")
        has_counterfactual = needs_counterfactual or not _is_empty(row.get("counterfactual"))
        for key in PROMPTS if has_counterfactual else PROMPTS[:1]:
            if key not in row:
                raise BindlibError(
                    f"it has {_listed(row) or 'no keys'}, but a pair needs `original`, `counterfactual` and `answers`."
                )
            if not isinstance(row[key], str) or not row[key]:
                raise BindlibError(f"its `{key}` is {row[key]!r:.80}. Give a text.")
        answers = _answers(row)
        if not 1 <= len(answers) <= MAX_ANSWERS or not all(isinstance(answer, str) and answer for answer in answers):
            raise BindlibError(
                f"its answers are {row.get('answers', answers)!r:.80}. Give 1 to {MAX_ANSWERS:,} `answers` as a list "
                'of texts, such as [" Mary", " John"].'
            )
        if len(set(answers)) < len(answers):
            raise BindlibError("it has an answer twice. Keep one.")
        marks = {} if _is_empty(row.get("marks")) else read_marks(_parsed(row["marks"]))
    return Pair(row["original"], row["counterfactual"] if has_counterfactual else "", tuple(answers), marks)


def _answers(row: Mapping[Any, Any]) -> list[Any]:
    """From `answers`, or else from answer_1, answer_2 and so on, or else from `answer`."""
    filled = [key for key in row if _LIKE_ANSWERS.fullmatch(str(key)) and not _is_empty(row[key])]
    numbered = {int(found[1]): key for key in row if (found := _ANSWERS.fullmatch(str(key))) and found[1]}
    if "answers" in filled:
        used, answers = ["answers"], _as_list(row["answers"])
    else:
        used = [numbered[at] for at in sorted(numbered)] if set(filled) & set(numbered.values()) else ["answer"]
        answers = [row.get(key) for key in used]
        while answers and _is_empty(answers[-1]):
            answers.pop()
    if dropped := [key for key in filled if key not in used]:
        raise BindlibError(
            f"{_listed(dropped)} would not be scored. Put all answers in `answers`, or all in answer_1, answer_2 and "
            "so on, beginning with the one that the counterfactual should give. If it holds none, rename it."
        )
    return answers


def _is_empty(cell: Any) -> bool:
    """pandas leaves a NaN."""
    return cell is None or (isinstance(cell, str) and not cell) or (isinstance(cell, float) and cell != cell)


def _as_list(answers: Any) -> list[Any]:
    answers = _parsed(answers)
    return list(answers) if hasattr(answers, "__iter__") and not isinstance(answers, str | Mapping | set) else []


def _parsed(cell: Any) -> Any:
    """In a CSV, a list or a mapping is written as JSON or as Python prints it."""
    for parse in (json.loads, _as_python) if isinstance(cell, str) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    return cell


def _as_python(text: str) -> Any:
    """Python would join two texts with no comma between them, as numpy prints them."""
    return None if re.search(r"""[^\[,\s]\s*['"]\s+['"]""", text) else ast.literal_eval(text)


def _listed(keys: Iterable[Any]) -> str:
    names = [f"`{key!s:.80}`" for key in keys]
    return ", ".join(names[:50]) + (f" and {len(names) - 50:,} more" if len(names) > 50 else "")
