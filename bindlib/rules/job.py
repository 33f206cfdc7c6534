"""What every script shares: its arguments, and errors without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bindlib.errors import BindlibError, LoadError, plain_errors
from bindlib.study.batches import Batch
from bindlib.study.failures import failure_among, note_failure
from bindlib.study.records import thaw
from bindlib.study.study import Study

_said: set[str] = set()


@contextmanager
def job() -> Iterator[tuple[Study, Path, list[str]]]:
    """A rule calls `SCRIPT STUDY OUTPUT [MORE…]`: the frozen study, and the file that names the work."""
    if len(sys.argv) < 3:
        sys.exit(f"usage: {sys.argv[0]} STUDY OUTPUT [MORE...]; the workflow's rules call this script")
    with plain_errors():
        study = thaw(Path(sys.argv[1]))
        study.config.compute.use_cache()
        yield study, Path(sys.argv[2]), sys.argv[3:]


@contextmanager
def alone(work: Path) -> Iterator[None]:
    """If this item of a job fails, the others go on."""
    try:
        yield
    except LoadError:
        raise
    except BindlibError as error:
        if str(error) not in _said:  # all the chunks of a scan may fail for one cause
            print(f"Left undone: {work.stem}. {error}", file=sys.stderr)
        _said.add(str(error))
        note_failure(work, error)


@contextmanager
def making(record: Path) -> Iterator[None]:
    """`alone`, for an item that is one record. An earlier one goes only on failure, as another build may read it."""
    note_failure(record, None)
    with alone(record):
        try:
            yield
        except BindlibError:
            record.unlink(missing_ok=True)
            raise


def require_some_success(batch: Batch) -> None:
    if all(failure_among([item.path]) for item in batch.work):
        raise BindlibError(f"This job could do none of its work on {batch.model.name}, as said above.")
