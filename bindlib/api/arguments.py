"""Check what the Python calls are given."""

from operator import index
from typing import Any

from bindlib.errors import BindlibError


def require(value: Any, kind: Any, name: str, remedy: str) -> None:
    if not isinstance(value, kind):
        found = "None" if value is None else f"a {type(value).__name__}"
        raise BindlibError(f"{name} is {found}. Give {remedy}.")


def whole(value: Any, name: str, least: int | None = None) -> int:
    """Numpy's integers serve too."""
    try:
        number = index(value)
    except TypeError:
        raise BindlibError(f"{name} is {value!r:.80}. Give a whole number.") from None
    if least is not None and number < least:
        raise BindlibError(f"{name} is {number}. Choose {least} or more.")
    return number
