"""What every script shares: its arguments, and errors without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bindlib.errors import plain_errors
from bindlib.study.records import thaw
from bindlib.study.study import Study


@contextmanager
def job() -> Iterator[tuple[Study, Path, list[str]]]:
    """A rule calls `SCRIPT STUDY OUTPUT [MORE…]`: the frozen study, and the file that names the work."""
    if len(sys.argv) < 3:
        sys.exit(f"usage: {sys.argv[0]} STUDY OUTPUT [MORE...]; the workflow's rules call this script")
    with plain_errors():
        study = thaw(Path(sys.argv[1]))
        study.config.compute.use_cache()
        yield study, Path(sys.argv[2]), sys.argv[3:]
