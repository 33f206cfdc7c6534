"""A digest of the code behind a table or a page, so that an edit remakes what it affects and nothing else."""

import ast
import hashlib
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
_DRAWING = ("bindlib.figures", "bindlib.report", "bindlib.analysis", "bindlib.store.runs")


@cache
def analysis_code(name: str) -> str:
    return code_digest([f"bindlib.analysis.{name}"], [])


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
    return [name for name in names if name.startswith(_DRAWING)]
