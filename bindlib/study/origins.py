"""What identifies a model's weights: its hub name, or a digest of the local files that loading it reads."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bindlib.errors import BindlibError
from bindlib.store.adapters import base_of, is_whole_and_adapted
from bindlib.store.files import read_cache, write_cache
from bindlib.store.specs import RANDOM, digest

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MODEL_FILES = {".safetensors", ".bin", ".json", ".txt", ".model", ".jinja", ".tiktoken", ".py"}
_OTHER_VOCABULARIES = ("tokenizer.model.*", "*.spm", "*.bpe", "*.codes", "*.vocab")  # if there is no tokenizer.json
_NOT_READ = {"cache_dir", "offload_folder", "device_map", "subfolder"}  # options that name no file of their own


def origin_of(source: str, cache: Path | None = None, options: Mapping[str, Any] | None = None) -> str:
    """`cache` keeps each file's digest by path, size and time, so that weights are read only once."""
    folder, options = Path(source).expanduser(), options or {}
    if not (folder.is_dir() or source.startswith(RANDOM) or _HUB_NAME.fullmatch(source)):
        raise BindlibError(f"The model folder {source} does not exist: correct the model's source.")
    _require_local_adapter(options)
    names = sorted(set(_names(options)))  # transformers looks for each in the working folder too
    files = {f"{at}:{os.path.relpath(path, name)}": path for at, name in enumerate(names) for path in _at(Path(name))}
    if not folder.is_dir():
        return f"{source}+files:{digest(_digests(files, cache))}" if files else source
    inner = folder / str(options.get("subfolder") or "")
    of_adapter = folder / str((options.get("adapter_kwargs") or {}).get("subfolder") or "")
    places = {folder, inner, of_adapter, *(inner / name for name in names if not Path(name).is_absolute())}
    files |= {os.path.relpath(path, folder): path for place in places for path in _at(place, inner)}
    parts = _digests(files, cache)
    if not is_whole_and_adapted(folder) and (base := base_of(folder)):
        parts["base"] = origin_of(base[0], cache, options)
    return f"files:{digest(parts)}"


def _require_local_adapter(options: Mapping[str, Any]) -> None:
    adapter = (options.get("adapter_kwargs") or {}).get("_adapter_model_path")
    if adapter and not Path(adapter).is_dir():
        raise BindlibError(
            f"The option adapter_kwargs names {adapter}, which is no folder, so its files cannot be pinned. Give that "
            "adapter as the model's `source`."
        )


def _names(value: Any) -> Iterator[str]:
    """Any text in the options may name a file or folder to load, as `gguf_file` does."""
    if isinstance(value, Mapping):
        value = [item for key, item in value.items() if key not in _NOT_READ]
    if isinstance(value, list):
        for item in value:
            yield from _names(item)
    elif isinstance(value, str) and value:
        yield value


def _at(place: Path, *roots: Path) -> set[Path]:
    """A file or a folder's files, and those that they name, counting from their own folder or from a root."""
    waiting = [place]
    if os.path.isdir(place):  # noqa: PTH112, since `is_dir` raises on a long text that is no path
        waiting = [path for path in place.iterdir() if path.suffix in _MODEL_FILES]
        waiting += place.glob("additional_chat_templates/*.jinja")
        if not (place / "tokenizer.json").exists():
            waiting += [path for pattern in _OTHER_VOCABULARIES for path in place.glob(pattern)]
    found = set()
    while waiting:
        if (path := waiting.pop()) not in found and os.path.isfile(path):  # noqa: PTH113
            found.add(path)
            with suppress(ValueError, AttributeError, TypeError):  # loading says what is wrong with such a file
                waiting += [base / name for name in _referred_to(path) for base in {path.parent, place, *roots}]
    return found


def _referred_to(path: Path) -> list[str]:
    if path.match("*.index*.json"):
        return list(set(json.loads(path.read_bytes()).get("weight_map", {}).values()))
    if path.name == "config.json":
        return list(_names(json.loads(path.read_bytes()).get("transformers_weights")))
    if path.name == "tokenizer_config.json":
        return list(_names(json.loads(path.read_bytes()).get("fast_tokenizer_files")))
    if path.suffix == ".py":
        imported = re.findall(r"^\s*from \.(\w[\w.]*) import", path.read_text(encoding="utf-8"), re.MULTILINE)
        return [name.replace(".", "/") + ending for name in imported for ending in (".py", "/__init__.py")]
    return []


def _digests(files: dict[str, Path], cache: Path | None) -> dict[str, str]:
    known = read_cache(cache).get("files", {}) if files and cache else {}
    seen, parts = dict(known), {}
    for name, path in sorted(files.items()):
        status, key = path.stat(), str(path.resolve())
        state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if seen.get(key, [None])[:-1] != state:
            with path.open("rb") as file:
                seen[key] = [*state, hashlib.file_digest(file, "sha256").hexdigest()]
        parts[name] = seen[key][-1]
    if cache and seen != known:
        write_cache(cache, {"files": seen})
    return parts
