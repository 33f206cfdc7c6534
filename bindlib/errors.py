"""The one exception that bindlib raises on purpose, and how a program ends on it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class BindlibError(Exception):
    """A fault that the user can mend. Its message names the cause and the remedy."""


class LoadError(BindlibError):
    """The model cannot be had, so no other work of the job can be done either."""


class NotApplicable(BindlibError):
    """An experiment asks for something that the model does not have. A figure then says so in its place."""


class NoSuchSite(BindlibError):
    """A block lacks the submodule that is asked for."""


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say in which file or setting a fault lies."""
    try:
        yield
    except BindlibError as error:
        raise BindlibError(f"{place}: {error}") from None


@contextmanager
def plain_errors() -> Iterator[None]:
    """One message and an exit status, in place of a traceback."""
    try:
        yield
    except BindlibError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        print("Interrupted by Ctrl-C. Finished work is kept: give the same command to go on.", file=sys.stderr)
        raise SystemExit(130) from None
