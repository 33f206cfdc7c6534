"""What every script shares: its arguments, and errors without a traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bindlib.errors import BindlibError
from bindlib.study.records import thaw
from bindlib.study.study import Study


@contextmanager
def job() -> Iterator[tuple[Study, Path, list[str]]]:
    """A rule calls `SCRIPT STUDY OUTPUT [MORE…]`: the frozen study, and the file that names the work."""
    if len(sys.argv) < 3:
        sys.exit(f"usage: {sys.argv[0]} STUDY OUTPUT [MORE...]; the workflow's rules call this script")
    try:
        study = thaw(Path(sys.argv[1]))
        if cache := study.config.compute.cache:  # the hub's library reads this when it is first imported
            os.environ["HF_HUB_CACHE"] = str(Path(cache).expanduser())
        yield study, Path(sys.argv[2]), sys.argv[3:]
    except BindlibError as error:
        sys.exit(f"Error: {error}")
