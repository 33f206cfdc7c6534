"""The files that a plugin brings along: modules beside it that it imports, and files whose names it spells out."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from bindlib.errors import BindlibError
from bindlib.store.stamps import checksum
from bindlib.store.text import read_text

_PIECES = 4  # of one path


@dataclass(frozen=True)
class Neighbours:
    modules: dict[str, str] = field(default_factory=dict)  # each one's source, by its path from the plugin's folder
    named: dict[str, str | None] = field(default_factory=dict)  # each one's checksum, by its place and its spelling


def neighbours_of(plugin: Path, source: str) -> Neighbours:
    folder, waiting = plugin.parent, [source]
    modules: dict[str, str] = {}
    texts: set[str] = set()
    while waiting:
        nodes = _nodes(waiting.pop())
        for name in set(_imported(nodes)) - {"bindlib", plugin.stem}:
            for path in (*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")):
                if (key := path.relative_to(folder).as_posix()) not in modules:
                    modules[key] = read_text(path)
                    waiting.append(modules[key])
        texts |= set(_texts(nodes))
    return Neighbours(dict(sorted(modules.items())), _named(folder, texts))


def _named(folder: Path, texts: set[str]) -> dict[str, str | None]:
    """A path may be spelled in pieces, so each text is tried in every folder that others lead to."""
    named, places = {}, {"here": Path(), "beside": folder}
    for _ in range(_PIECES):
        deeper = {}
        for (place, parent), text in product(places.items(), sorted(texts)):
            with suppress(OSError, ValueError, RuntimeError):  # most texts are no paths
                if (path := parent / Path(text).expanduser()).is_file():
                    named[f"{place}/{text}"] = checksum(path)
                elif path.is_dir() and text.strip("./"):
                    deeper[f"{place}/{text}"] = path
        places = deeper
    return named


def make_importable(plugin: Path, neighbours: Neighbours) -> None:
    """Its folder comes last on the path, so that no file there stands in for a library."""
    folder = plugin.parent.resolve()
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    for key, source in neighbours.modules.items():
        name = key.removesuffix(".py").removesuffix("/__init__")
        if "/" in name or not (spec := find_spec(name)) or not spec.has_location:
            continue
        origin = Path(str(spec.origin))
        is_library = any(origin.is_relative_to(prefix) for prefix in (sys.prefix, sys.base_prefix))
        if not is_library and origin.resolve() != (folder / key).resolve() and read_text(origin) != source:
            raise BindlibError(f"`import {name}` would give {origin}, and not {folder / key}. Rename one of the two.")


def require_unchanged(plugin: Path, neighbours: Neighbours) -> None:
    """A job imports the modules from disk, but stores its tables under their digests from when the build began."""
    for key, source in neighbours.modules.items():
        if read_text(plugin.parent / key) != source:
            raise BindlibError(f"{plugin.parent / key} has changed since the build began. Run it again.")


def without_comments(source: str) -> str:
    try:
        return ast.dump(ast.parse(source))
    except (SyntaxError, ValueError):  # running it will say so
        return source


def _nodes(source: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []


def _texts(nodes: list[ast.AST]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _imported(nodes: list[ast.AST]) -> Iterator[str]:
    """The top-level names of modules."""
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return filter(str.isidentifier, (name.partition(".")[0] for name in names))
