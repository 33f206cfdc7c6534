"""A digest of the code behind a table or a page, so that an edit remakes what it affects and nothing else."""

import ast
import hashlib
import pkgutil
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from bindlib.store.specs import digest

PACKAGE = Path(__file__).parent.parent
_DRAWING = ("bindlib.figures", "bindlib.report", "bindlib.analysis", "bindlib.store.runs")
_OF_PAIRS = ("bindlib.circuits", "bindlib.tasks.layouts", "bindlib.tasks.marks")


def imported(function: Any) -> Callable[..., Any]:
    return pkgutil.resolve_name(function) if isinstance(function, str) else function


@cache
def code_of(function: Any) -> str:
    if hasattr(function, "code"):  # a plugin's function knows its own
        return function.code
    module, name = function.split(":") if isinstance(function, str) else (function.__module__, function.__qualname__)
    return digest(module, name, code_digest([module], []))


def code_digest(modules: list[str], files: list[Path]) -> str:
    """Of some files, some modules, and the drawing and analysis code that those import."""
    reached, waiting = set(), list(modules)
    while waiting:
        path = PACKAGE.parent / f"{waiting.pop().replace('.', '/')}.py"
        if path not in reached and path.exists():
            reached.add(path)
            waiting += _imports(path)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted({*reached, *files}))).hexdigest()


@cache
def _imports(path: Path) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except SyntaxError:  # the job that imports it will say so; a patch job has no need of it
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        module = resolve_name("." * node.level + (node.module or ""), f"bindlib.{path.parent.name}")
        names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return [name for name in names if name.startswith((*_DRAWING, *_OF_PAIRS))]
