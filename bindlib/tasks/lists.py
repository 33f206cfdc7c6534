"""A task's lists of words or clauses, without what a spreadsheet or an editor left in them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bindlib.errors import BindlibError
from bindlib.store.text import Unquoted, read_words

BUILTIN = Path(__file__).parent / "data"

_SEPARATORS = (",", ";")
_QUOTES = tuple("\"'“”„‘’")
_HEADERS = ("word", "name", "entity", "entities", "value", "item")
_TO_KEEP = "If that is meant, list the entries in the task's own file, in quotes."


def read_list(value: Any, where: str, folder: Path, role: str | None = None) -> tuple[str, ...]:
    """An inline list, or the lines of a text file. With a `role`, they are that role's words."""
    if isinstance(value, str):
        name = os.path.expanduser(value)  # noqa: PTH111, since pathlib's raises on a file named like "~old.txt"
        path = BUILTIN / name.removeprefix("builtin/") if name.startswith("builtin/") else folder / name
        if not path.is_file():
            raise BindlibError(f"{where} names the file {path}, which is not there. Give a file, or a [list].")
        value = [Unquoted(line.strip()) for line in read_words(path).splitlines() if line.strip()]
        where = f"{where} ({path.name})"
        if role:
            _require_one_bare_column(value, where, (role, path.stem, *_HEADERS))
    if not isinstance(value, list):
        raise BindlibError(f"{where} must be a list, or the name of a text file.")
    seen: dict[str, str] = {}
    for text in value:
        if not isinstance(text, str):
            raise BindlibError(f"each entry of {where} must be text, not a list or a mapping. Put it in quotes.")
        if "\t" in text.strip() or "\0" in text:
            raise BindlibError(f"{where} has several columns in {text!r}. Give one entry a line, in UTF-8.")
        if isinstance(text, Unquoted) and len(text) > 1:
            _require_no_residue(text, where)
        if (entry := " ".join(text.split())).casefold() in seen:
            raise BindlibError(f"{where} has {entry!r} twice. Keep one.")
        if entry:
            seen[entry.casefold()] = entry
    return tuple(seen.values())


def _require_no_residue(text: str, where: str) -> None:
    if text.endswith(_SEPARATORS):
        raise BindlibError(f"{where} has {text!r}, which ends in {text[-1]!r}. Remove that. {_TO_KEEP}")
    if text.startswith(_QUOTES) and text.endswith(_QUOTES):
        raise BindlibError(f"{where} has {text}, with its quotes. Remove them. {_TO_KEEP}")


def _require_one_bare_column(lines: Sequence[str], where: str, names: Sequence[str]) -> None:
    for separator in _SEPARATORS:
        if lines and all(separator in line.rstrip(separator) for line in lines[-3:]):
            raise BindlibError(f"{where} has several columns in {lines[-1]!r}. Give one entry a line. {_TO_KEEP}")
    headers = {name.casefold() + ending for name in names for ending in ("", "s", "es")}
    for at, line in enumerate(lines[:2]):  # a title may stand above the header
        others = set(map(_shape, lines[at + 1 :]))
        stands_out = len(lines) > 4 and len(others) == 1 and _shape(line) not in others
        if line.casefold() in headers or line.startswith("#") or line.endswith(":") or stands_out:
            raise BindlibError(f"{where} has {line!r} at its top, which looks like a header. Remove it. {_TO_KEEP}")


def _shape(word: str) -> tuple[bool, bool, bool]:
    return word[0].isupper(), word[0].isdigit(), len(word) == 1 and word.isalpha() and word.isascii()
