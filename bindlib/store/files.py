"""Files that are whole or absent: atomic writes, a format version, and a checksum inside each Parquet."""

import hashlib
import json
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

from bindlib.errors import BindlibError

FORMAT_VERSION = 3

# A Parquet file holds its own SHA-256 in its footer, computed with that field still blank.
_SEAL = b"bindlib-sha256:"
BLANK_SEAL = _SEAL + b"0" * 64
_CHECKED = ".checked.json"

Caches = dict[Path, dict[str, Any]]
_held: ContextVar[Caches | None] = ContextVar("held", default=None)  # within `only_looking`


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the new one. Of two writers, the later wins whole."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise BindlibError(f"Cannot write {path}: {error.strerror}. Mend that and run again.") from error


def write_record(path: Path, record: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION} | record, indent=1, ensure_ascii=False)
    write_atomically(path, text.encode())


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise BindlibError(f"{path} is damaged ({error}). Delete it and run again.") from error
    require_known_format(path, record.pop("format_version"))
    return record


def require_known_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise BindlibError(f"{path} has format version {version}, from a later bindlib. Upgrade to read it.")


def seal(path: Path, content: bytes) -> bytes:
    """Fill in the checksum. It covers the file's name too, so a copy of another replicate is not whole."""
    before, _, after = content.rpartition(BLANK_SEAL)
    checksum = hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + content).hexdigest()
    return before + _SEAL + checksum.encode() + after


def is_whole(path: Path, content: bytes) -> bool:
    before, found, after = content.rpartition(_SEAL)
    return bool(found) and seal(path, before + BLANK_SEAL + after[64:]) == content


def read_whole(path: Path) -> bytes:
    if not path.exists():
        raise BindlibError(f"{path} is missing. Run the workflow again to compute it.")
    if not is_whole(path, content := path.read_bytes()):
        set_aside(path)
        raise BindlibError(f"{path} is damaged and was set aside. Run the workflow again to recompute it.")
    return content


def whole_files(folder: Path, names: Iterable[str]) -> set[str]:
    """Those of the named Parquet files that are there and whole. Damaged ones are set aside.

    A file is read only if it changed since it last passed, so this is cheap enough for planning.
    """
    known = read_cache(folder / _CHECKED)
    checked, whole = dict(known), set()
    for name in names:
        with suppress(FileNotFoundError):
            path = folder / name
            status = path.stat()
            state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            if checked.get(name) == state or is_whole(path, path.read_bytes()):
                checked[name] = state
                whole.add(name)
            else:
                set_aside(path)
    if checked != known:
        write_cache(folder / _CHECKED, checked)
    return whole


def set_aside(path: Path) -> None:
    if _held.get() is None:
        with suppress(OSError):
            path.replace(path.with_suffix(".damaged"))


@contextmanager
def only_looking(caches: Caches | None = None) -> Iterator[None]:
    """Within it, checking files changes nothing on disk: none is set aside, and what is learnt goes to `caches`."""
    token, earlier = _held.set({} if caches is None else caches), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # or a module beside a plugin would leave a __pycache__
    try:
        yield
    finally:
        _held.reset(token)
        sys.dont_write_bytecode = earlier


def read_cache(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return (_held.get() or {}).get(path) or json.loads(path.read_bytes())
    return {}


def write_cache(path: Path, content: dict[str, Any]) -> None:
    if (held := _held.get()) is not None:
        held[path] = content
    else:
        with suppress(BindlibError):  # results may be read-only
            write_record(path, content)


def is_safe_name(name: str) -> bool:
    """Whether a model's or task's name can stand in a path and a Snakemake pattern."""
    return re.fullmatch(r"\w[\w.+-]{0,79}", name) is not None
