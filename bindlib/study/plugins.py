"""Load an experiment from a user's file. Each of its functions gets a digest of its own, and errors name a line."""

import ast
import json
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from itertools import count
from types import ModuleType
from typing import Any

import pyarrow as pa

from bindlib.designs.kind import Cost
from bindlib.errors import BindlibError, NotApplicable
from bindlib.store.schemas import PATCHES
from bindlib.store.specs import digest
from bindlib.study.code import code_digest
from bindlib.study.config import Entry, validate
from bindlib.study.experiment import COMMON, REBIND, Analysis, Experiment, Figure
from bindlib.tasks.files import load_task

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Part:
    """One of a plugin's functions."""

    function: Callable[..., Any]
    path: str
    code: str
    is_right: Callable[[Any], bool]
    expected: str  # what it must return

    def __call__(self, *arguments: Any) -> Any:
        with _by_line(self.path):
            result = self.function(*arguments)
        if not self.is_right(result):
            line = getattr(getattr(self.function, "__code__", None), "co_firstlineno", "?")
            raise BindlibError(f"{self.path}, line {line}: it must return {self.expected}, not {result!r:.80}.")
        return result


def load_plugin(path: str, source: str) -> Experiment:
    """From its source, which a queued job has as it was when the build began."""
    module = ModuleType(f"bindlib_plugin_{digest(path, source)}")
    sys.modules[module.__name__] = module  # where dataclasses look for it
    module.__file__ = path
    with _by_line(path):
        tree = ast.parse(source, path)
        exec(compile(tree, path, "exec"), vars(module))
    experiment = getattr(module, "EXPERIMENT", None)
    figures = experiment.figures if isinstance(experiment, Experiment) else None
    if not (isinstance(figures, list | tuple) and figures and all(isinstance(item, Figure) for item in figures)):
        raise BindlibError(f"{path} must end with `EXPERIMENT = Experiment(name, figures=[Figure(…)], …)`.")

    unnamed = count()

    def part(function: Any, is_right: Callable[[Any], bool], expected: str, *libraries: str) -> Any:
        if function is None or isinstance(function, str):
            return function
        name = getattr(function, "__name__", "")
        name = name if getattr(module, name, None) is function else f"part {next(unnamed)}"  # they share one code
        code = digest(name, _reached(tree, name), code_digest(list(libraries), []))
        return Part(function, path, code, is_right, expected)

    def analysis(given: Any) -> Analysis:
        given = given if isinstance(given, Analysis) else Analysis(given)
        tabulate = part(given.tabulate, _are_tables, "polars frames by their names", "bindlib.analysis.effects")
        return replace(given, tabulate=tabulate)

    def figure(given: Figure) -> Figure:
        plot = part(given.plot, _is_chart, "what `chart_each` gives", "bindlib.plugin")
        also = {other: list(map(analysis, some)) for other, some in given.also.items()}
        return replace(given, plot=plot, tables=list(map(analysis, given.tables)), also=also)

    assert isinstance(experiment, Experiment)
    with _by_line(path):
        return replace(
            experiment,
            figures=list(map(figure, figures)),
            settings=_checked_settings(experiment),
            design=part(experiment.design, _are_rows, "rows from `builder.patch` or `builder.rows`"),
            cost=part(experiment.cost, lambda cost: isinstance(cost, Cost) and cost.tokens > 0, "`size.cost(…)`"),
            variants=part(experiment.variants, lambda designs: isinstance(designs, list), "a list of designs"),
        )


def _checked_settings(experiment: Experiment) -> dict[str, Any]:
    settings = json.loads(json.dumps(dict(experiment.settings)))
    entry = validate({key: value for key, value in settings.items() if value is not None}, Entry)
    for task in set(entry.tasks or ()) - {"all"}:
        load_task(task)
    if experiment.design:
        return settings
    unread = settings.keys() - {*COMMON, *REBIND, "shifts", "layers", "layer_step"}
    if unread and experiment.variants is Experiment.variants:
        raise BindlibError(f"only a `design` could read the setting {min(unread)!r}. Add one, or remove that.")
    return REBIND | settings


def names_in(source: str) -> list[str]:
    """What a file that cannot be run seems to call its experiment and figures."""
    return re.findall(r"""\b(?:Experiment|Figure)\(\s*(?:name\s*=\s*)?["']([a-z]\w*)["']""", source, re.ASCII)


def _are_rows(rows: Any) -> bool:
    return isinstance(rows, pa.Table) and rows.schema.equals(PATCHES) and len(rows) > 0


def _are_tables(tables: Any) -> bool:
    return isinstance(tables, dict) and all(
        re.fullmatch(r"\w+", str(name)) and hasattr(table, "to_arrow") for name, table in tables.items()
    )


def _is_chart(chart: Any) -> bool:
    return hasattr(chart, "views") and hasattr(chart, "data")


@contextmanager
def _by_line(path: str) -> Iterator[None]:
    try:
        yield
    except NotApplicable:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        lines += [error.lineno] if isinstance(error, SyntaxError) and error.filename == path else []
        cause = str(error) if isinstance(error, BindlibError) else f"{type(error).__name__}: {error}"
        raise BindlibError(f"{path}{f', line {lines[-1]}' if lines else ''}: {cause}") from None


def _reached(tree: ast.Module, name: str) -> list[str]:
    """The top-level statements that a function depends on, without their comments, layout and docstrings.

    Of a function that the file does not define by name, such as a lambda, that is all of them.
    """
    statements = [_undocumented(statement) for statement in tree.body if not _is_docstring(statement)]
    if not name.isidentifier():
        return list(map(ast.dump, statements))
    assigned = (statement for statement in statements if isinstance(statement, ast.Assign | ast.AnnAssign))
    variables = {name for statement in assigned for name in _names(statement, ast.Store)}
    names = {name}
    reached: dict[int, ast.stmt] = {}
    while True:
        parts = (_part_for(statement, names, variables) for statement in statements)
        found = {at: part for at, part in enumerate(parts) if part}
        used = {name for part in found.values() for name in _names(part)}
        if found.keys() == reached.keys() and used <= names:
            return list(map(ast.dump, found.values()))
        names, reached = names | used, found


def _part_for(statement: ast.stmt, names: set[str], variables: set[str]) -> ast.stmt | None:
    """What of a statement may define or change one of the names. `variables` are those that the file assigns."""
    if isinstance(statement, _DEFINITIONS):
        may_register = statement.decorator_list or getattr(statement, "bases", [])
        return statement if statement.name in names or may_register else None
    if isinstance(statement, ast.Import | ast.ImportFrom):
        part = copy(statement)
        part.names = [one for one in statement.names if (one.asname or one.name.partition(".")[0]) in {*names, "*"}]
        return part if part.names else None
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        if "EXPERIMENT" in (bound := _names(statement, ast.Store)):
            return statement if "EXPERIMENT" in names else None
        return statement if (bound | (_names(statement) & variables)) & names else None  # an alias may change it
    return statement  # it may do anything


def _names(tree: ast.AST, use: type = object) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _undocumented(statement: ast.stmt) -> ast.stmt:
    for node in (node for node in ast.walk(statement) if isinstance(node, _DEFINITIONS)):
        node.body = [line for line in node.body if not _is_docstring(line)]
    return statement


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
