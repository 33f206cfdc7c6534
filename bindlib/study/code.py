"""A digest of the code behind a table or a page, so that an edit remakes what it affects and nothing else."""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from bindlib.store.specs import digest

PACKAGE = Path(__file__).parent.parent
_DRAWING = ("bindlib.experiments", "bindlib.figures", "bindlib.report", "bindlib.analysis", "bindlib.store.runs")
_OF_PAIRS = ("bindlib.circuits", "bindlib.tasks.layouts", "bindlib.tasks.marks")


@cache
def code_of(function: Any) -> str:
    """An experiment's file holds its tables beside its plots, so there only what the function uses counts."""
    if hasattr(function, "code"):  # a plugin's function knows its own
        return function.code
    module, name = function.__module__, function.__qualname__
    if module.startswith("bindlib.experiments.") and name.isidentifier():
        used = _used_by(name, _statements(_path(module)))
        return digest(name, list(map(ast.dump, used)), code_digest(_imports(used), []))
    return digest(module, name, code_digest([module], []))


def code_digest(modules: list[str], files: list[Path]) -> str:
    """Of some files, some modules, and the drawing and analysis code that those import."""
    reached, waiting = set(), list(modules)
    while waiting:
        if (path := _path(waiting.pop())) not in reached and path.exists():
            reached.add(path)
            waiting += _imports_of(path)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted({*reached, *files}))).hexdigest()


def _path(module: str) -> Path:
    return PACKAGE.parent / f"{module.replace('.', '/')}.py"


def _used_by(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Those of a module's statements that define the name, or anything that they in turn mention."""
    used: list[ast.stmt] = []
    names = {name}
    while more := [one for one in statements if one not in used and _may_define(one, names)]:
        used += more
        names |= {node.id for one in more for node in ast.walk(one) if isinstance(node, ast.Name)}
    return [one for one in statements if one in used]


def _may_define(statement: ast.stmt, names: set[str]) -> bool:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name in names
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return any((alias.asname or alias.name).partition(".")[0] in names for alias in aliases)
        case ast.Assign(targets=targets):
            return any(isinstance(node, ast.Name) and node.id in names for one in targets for node in ast.walk(one))
        case ast.Expr(value=ast.Constant()):  # the docstring
            return False
    return True


@cache
def _statements(path: Path) -> list[ast.stmt]:
    try:
        return ast.parse(path.read_bytes()).body
    except SyntaxError:  # the job that imports it will say so; a patch job has no need of it
        return []


@cache
def _imports_of(path: Path) -> list[str]:
    return _imports(_statements(path))


def _imports(statements: Iterable[ast.stmt]) -> list[str]:
    names = []
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [name for name in names if name.startswith((*_DRAWING, *_OF_PAIRS))]
