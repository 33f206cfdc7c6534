"""What identifies a model's weights: its hub name, or a digest of a local folder's files."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bindlib.errors import BindlibError
from bindlib.store.adapters import base_of
from bindlib.store.files import read_record, write_record
from bindlib.store.specs import RANDOM, digest

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MODEL_FILES = {".safetensors", ".bin", ".json", ".txt", ".model", ".jinja", ".tiktoken", ".py"}


def origin_of(source: str, cache: Path | None = None, options: Mapping[str, Any] | None = None) -> str:
    """`cache` keeps each file's digest by path, size and time, so that weights are read only once."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        if source.startswith(RANDOM) or _HUB_NAME.fullmatch(source):
            return source
        raise BindlibError(f"The model folder {source} does not exist: correct the model's source.")
    known = read_record(cache)["files"] if cache and cache.exists() else {}
    seen, parts = dict(known), {}
    for path in sorted(path for path in folder.iterdir() if path.suffix in _MODEL_FILES and path.is_file()):
        status, key = path.stat(), str(path.resolve())
        state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if seen.get(key, [None])[:-1] != state:
            with path.open("rb") as file:
                seen[key] = [*state, hashlib.file_digest(file, "sha256").hexdigest()]
        parts[path.name] = seen[key][-1]
    if cache and seen != known:
        with suppress(BindlibError):
            write_record(cache, {"files": seen})
    if base := base_of(folder):
        parts["base"] = origin_of(base[0], cache)
    return f"files:{digest(parts)}"
