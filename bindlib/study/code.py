"""A digest of the code behind a page, so that editing a figure redraws that figure and no other."""

import ast
import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
_DRAWING = ("bindlib.figures", "bindlib.report", "bindlib.analysis")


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
    statements = [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ImportFrom)]
    names = [node.module or "" for node in statements]
    names += [f"{node.module}.{alias.name}" for node in statements for alias in node.names]
    return [name for name in names if name.startswith(_DRAWING)]
