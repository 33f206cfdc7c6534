"""Check what the Python calls are given."""

import warnings
from operator import index
from typing import Any

from bindlib.errors import BindlibError
from bindlib.tasks.pairs import Pair, read_pairs


def require(value: Any, kind: Any, name: str, remedy: str) -> None:
    if not isinstance(value, kind):
        found = "None" if value is None else f"a {type(value).__name__}"
        raise BindlibError(f"{name} is {found}. Give {remedy}.")


def given_pairs(given: Any, needs_counterfactual: bool = True) -> list[Pair]:
    """What is not used of them is named in a warning at the caller's line."""
    unused: list[str] = []
    pairs = read_pairs(given, unused.append, needs_counterfactual)
    for warning in unused:
        warnings.warn(warning, stacklevel=3)
    return pairs


def whole(value: Any, name: str, least: int | None = None) -> int:
    """Numpy's integers serve too."""
    try:
        number = index(value)
    except TypeError:
        raise BindlibError(f"{name} is {value!r:.80}. Give a whole number.") from None
    if least is not None and number < least:
        raise BindlibError(f"{name} is {number}. Choose {least} or more.")
    return number
