"""A job goes on after one item of its work fails. Whatever needs that item then gives the reason."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bindlib.errors import BindlibError
from bindlib.store.files import read_record, write_record
from bindlib.store.specs import digest
from bindlib.study.jobs import RESULTS


def note_failure(work: Path, error: BindlibError | None) -> None:
    if error:
        write_record(_failure_of(work), {"error": str(error)})
    else:
        _failure_of(work).unlink(missing_ok=True)


def failure_among(work: Iterable[Path]) -> BindlibError | None:
    for path in work:
        with suppress(FileNotFoundError):
            return BindlibError(read_record(_failure_of(path))["error"])
    return None


def _failure_of(work: Path) -> Path:
    return RESULTS / "jobs" / "failures" / f"{digest(str(work))}.json"
