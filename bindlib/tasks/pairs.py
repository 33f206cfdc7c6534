"""Read the prompt pairs of a scan: from a list, a data frame or a file. Their text is kept exactly."""

import ast
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from bindlib.errors import BindlibError, within
from bindlib.tasks.marks import Marks, read_marks
from bindlib.tasks.pair_files import require_count, rows_of

MAX_ANSWERS = 1_000  # of one pair
MAX_KEYS = 1_000  # further ones, of all pairs together

_USUAL = re.compile(r"(clean|corrupt|corrupted)(_prompt|_text)?")
_WRONG = ("wrong_answers", "wrong_answer")

_ANSWERS = re.compile(r"answers|answer(?:[_ ]?(\d+))?")
# Such as wrong_answers or answer_b, but neither answer_type nor n_answers, which only describe the answers.
_LIKE_ANSWERS = re.compile(r"(?!(n|num|has)_).*answers?([\W_]*\d+|[\W_]+([a-z]|wrong|right|(in)?correct))?\s*", re.I)


@dataclass(frozen=True)
class Pair:
    original: str
    counterfactual: str  # empty if there is none
    answers: tuple[str, ...]
    marks: Marks = field(default_factory=dict, compare=False)  # they change no logit, so they are in no chunk's hash
    wrong_answers: tuple[str, ...] = ()  # if there are any, all of `answers` are right
    further: dict[str, Any] = field(default_factory=dict, compare=False)  # the user's own keys, such as a template

    @property
    def prompts(self) -> tuple[str, str]:
        """The original stands in for a counterfactual that is not given."""
        return self.original, self.counterfactual or self.original

    @property
    def scored(self) -> tuple[str, ...]:
        return *self.answers, *self.wrong_answers

    @property
    def row(self) -> dict[str, Any]:
        """As a user would give it."""
        own = {name: value for name, value in vars(self).items() if value and name != "further"}
        return self.further | own


@dataclass(frozen=True)
class Form:
    """What a question needs of each pair."""

    needs_counterfactual: bool = True
    needs_answers: bool = True
    clean: str = "counterfactual"  # the prompt that a column named `clean` stands for; `corrupted` is the other


PLAIN = Form()


@cache
def _print_once(warning: str) -> None:
    """A build reads its study more than once."""
    print(f"Warning: {warning}", file=sys.stderr)


def read_pairs(given: Any, warn: Callable[[str], None] = _print_once, form: Form = PLAIN) -> list[Pair]:
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        with within(str(path)[:200]):
            return read_pairs(rows_of(path), lambda warning: warn(f"{path}: {warning}"), form)
    is_frame = hasattr(given, "to_dicts") or hasattr(given, "iterrows")  # polars or pandas
    if not is_frame and not isinstance(given, Sequence):
        raise BindlibError(f"pairs is a {type(given).__name__}. Give a list of pairs, a data frame, or a file's path.")
    require_count(len(given))
    if is_frame:
        given = given.to_dicts() if hasattr(given, "to_dicts") else given.to_dict("records")
    pairs, renamed = [], dict[str, str]()
    for number, row in enumerate(given):
        with in_pair(number):
            row = {"original": row} if isinstance(row, str) and not form.needs_answers else row
            if not isinstance(row, Mapping):
                raise BindlibError(f"it is {row!r:.80}. Give it the keys `original`, `counterfactual` and `answers`.")
            renamed |= (names := _usual_names(row, form.clean))
            pair = _pair({names.get(key, key): value for key, value in row.items()}, form)
        if len(names) > 1 and form.clean == "counterfactual":  # a mark gives the clean prompt's position first
            pair = replace(pair, marks={name: both[::-1] for name, both in pair.marks.items()})
        pairs.append(pair)
    if (count := len({key for pair in pairs for key in pair.further})) > MAX_KEYS:
        raise BindlibError(f"The pairs have {count:,} further keys, over the limit of {MAX_KEYS:,}. Remove some.")
    if len(renamed) > 1:
        taken = " and ".join(f"`{key}` as `{name}`" for key, name in renamed.items())
        warn(f"This takes {taken}. The original is the prompt that is edited. For the reverse, use those two names.")
    return pairs


def _usual_names(row: Mapping[Any, Any], clean: str) -> dict[str, str]:
    """Which of a row's keys stand for its prompts, if it does not name those as bindlib does."""
    if "original" in row:
        return {}
    other = "original" if clean == "counterfactual" else "counterfactual"
    names = {key: clean if found[1] == "clean" else other for key in row if (found := _USUAL.fullmatch(str(key)))}
    names |= {key: "original" for key in ("prompt", "text") if key in row and not names}
    if len({*names.values(), *row.keys() & {"counterfactual"}}) < len(names) + ("counterfactual" in row):
        raise BindlibError(f"it has {_listed(row)}, which name one prompt twice. Keep `original` and `counterfactual`.")
    return names


def in_pair(number: int) -> AbstractContextManager[None]:
    """Say in which pair a fault lies."""
    return within(f"Pair {number} (counted from 0)")


def _pair(row: Mapping[Any, Any], form: Form) -> Pair:
    has_counterfactual = form.needs_counterfactual or not _is_empty(row.get("counterfactual"))
    for key in ("original", "counterfactual") if has_counterfactual else ("original",):
        if key not in row:
            raise BindlibError(
                f"it has {_listed(row) or 'no keys'}, but a pair needs `original`, `counterfactual` and `answers`."
            )
        if not isinstance(row[key], str) or not row[key]:
            raise BindlibError(f"its `{key}` is {row[key]!r:.80}. Give a text.")
    name = next((key for key in _WRONG if not _is_empty(row.get(key))), None)
    answers = _answers({key: value for key, value in row.items() if key != name})
    if answers or name or form.needs_answers or not _is_empty(row.get("answers")):
        _require_texts("answers", row.get("answers", answers), answers)
    wrong = [] if name is None else _as_list(row[name]) if name == "wrong_answers" else [row[name]]
    if name and (wrong or isinstance(_parsed(row[name]), str | Mapping | set | int | float)):  # a list may be empty
        _require_texts("wrong_answers", row[name], wrong)
    if len({*answers, *wrong}) < len(answers) + len(wrong):
        raise BindlibError("it has an answer twice. Keep one.")
    marks = {} if _is_empty(row.get("marks")) else read_marks(_parsed(row["marks"]))
    own = ("original", "counterfactual", "marks", *_WRONG)
    further = {
        str(key): _kept(value) for key, value in row.items() if key not in own and not _ANSWERS.fullmatch(str(key))
    }
    counterfactual = row["counterfactual"] if has_counterfactual else ""
    return Pair(row["original"], counterfactual, tuple(answers), marks, tuple(wrong), further)


def _require_texts(name: str, given: Any, answers: list[Any]) -> None:
    if not 1 <= len(answers) <= MAX_ANSWERS or not all(isinstance(answer, str) and answer for answer in answers):
        raise BindlibError(
            f"its {name.replace('_', ' ')} are {given!r:.80}. Give 1 to {MAX_ANSWERS:,} `{name}` as a list of texts, "
            'such as [" Mary", " John"].'
        )


def _kept(cell: Any) -> str | float | None:
    """A further key's value. What is neither a text nor a number is kept as it prints."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return None if _is_empty(cell) else cell if isinstance(cell, str | int | float) else str(cell)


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
            "so on, beginning with the one that the counterfactual should give; or the wrong ones in `wrong_answers`. "
            "If it holds none, rename it."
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
