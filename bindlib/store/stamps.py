"""A page has a stable name, so a stamp says what it shows, and holds the checksum of each of its files.

A file that another build, a copy or a person has changed therefore never passes for current.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from bindlib.errors import BindlibError
from bindlib.store.files import read_record, write_atomically, write_record


def checksum(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


@contextmanager
def stamped(folder: Path, stamp: Path, shows: str, replacing: Sequence[str] = ()) -> Iterator[Path]:
    """A private folder to write in. Its files then go to `folder`, in place of all that match `replacing`."""
    with TemporaryDirectory() as name:
        yield (private := Path(name))
        files = {str(path.relative_to(private)): checksum(path) for path in private.rglob("*") if path.is_file()}
        for earlier in [path for pattern in replacing for path in folder.glob(pattern)]:
            if str(earlier.relative_to(folder)) not in files:
                earlier.unlink(missing_ok=True)
        for file in (file for file in files if checksum(folder / file) != files[file]):
            write_atomically(folder / file, (private / file).read_bytes())
    write_record(stamp, {"shows": shows, "files": dict(sorted(files.items()))})


def is_stamped(folder: Path, stamp: Path, shows: str) -> bool:
    with suppress(OSError, KeyError, BindlibError):
        record = read_record(stamp)
        return record["shows"] == shows and all(
            checksum(folder / file) == sum_ for file, sum_ in record["files"].items()
        )
    return False


@contextmanager
def checked_copy(folder: Path, stamps: Sequence[Path]) -> Iterator[Path]:
    """The stamps' files, where no other build can change them."""
    if not all(stamp.exists() for stamp in stamps):
        raise BindlibError("A figure's code has changed since it was drawn. Run again.")
    with TemporaryDirectory() as name:
        for file, expected in {pair for stamp in stamps for pair in read_record(stamp)["files"].items()}:
            with suppress(FileNotFoundError):
                Path(name, file).write_bytes((folder / file).read_bytes())
            if checksum(Path(name, file)) != expected:
                raise BindlibError(
                    f"{folder / file} has changed since it was drawn, perhaps by another build. Run again."
                )
        yield Path(name)
