"""Load an experiment from a user's file, so that its errors name a line and its tables a digest of its code."""

import json
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from bindlib.designs.kind import Cost
from bindlib.errors import BindlibError, NotApplicable
from bindlib.store.schemas import PATCHES
from bindlib.store.specs import Design, digest
from bindlib.study.code import code_digest
from bindlib.study.config import Entry, validate
from bindlib.study.experiment import REBIND, Analysis, Experiment, Figure, Function
from bindlib.study.neighbours import Neighbours, make_importable, require_unchanged, without_comments
from bindlib.tasks.files import load_task


@dataclass(frozen=True)
class Part:
    """One of a plugin's functions."""

    function: Function
    path: str
    neighbours: Neighbours = field(compare=False)
    code: str
    is_right: Callable[[Any], bool]
    expected: str  # what it must return

    def __call__(self, *arguments: Any) -> Any:
        with by_line(self.path):
            require_unchanged(Path(self.path).expanduser(), self.neighbours)
            result = self.function(*arguments)
        if not self.is_right(result):
            line = getattr(getattr(self.function, "__code__", None), "co_firstlineno", "?")
            raise BindlibError(f"{self.path}, line {line}: it must return {self.expected}, not {result!r:.80}.")
        return result


def load_plugin(path: str, source: str, neighbours: Neighbours) -> Experiment:
    """From its source, which a queued job has as it was when the build began."""
    module = ModuleType(f"bindlib_plugin_{digest(path, source)}")
    sys.modules[module.__name__] = module  # where dataclasses look for it
    module.__file__ = str(Path(path).expanduser())
    with by_line(path):
        make_importable(Path(module.__file__), neighbours)
        exec(compile(source, path, "exec"), vars(module))
    experiment = getattr(module, "EXPERIMENT", None)
    figures = experiment.figures if isinstance(experiment, Experiment) else None
    if not (isinstance(figures, list | tuple) and figures and all(isinstance(item, Figure) for item in figures)):
        raise BindlibError(f"{path} must end with `EXPERIMENT = Experiment(name, figures=[Figure(…)], …)`.")

    # Any line may reach any function, so they share one digest, and are told apart by their order.
    whole = digest(list(map(without_comments, (source, *neighbours.modules.values()))), neighbours.named)
    numbers: dict[int, int] = {}

    def part(function: Any, is_right: Callable[[Any], bool], expected: str, *libraries: str) -> Any:
        if function is None or getattr(function, "__module__", "").startswith("bindlib.analysis."):
            return function
        code = digest(whole, numbers.setdefault(id(function), len(numbers)), code_digest(list(libraries), []))
        return Part(function, path, neighbours, code, is_right, expected)

    def analysis(given: Any) -> Analysis:
        given = given if isinstance(given, Analysis) else Analysis(given)
        tabulate = part(given.tabulate, _are_tables, "polars frames by their names", "bindlib.analysis.effects")
        return replace(given, tabulate=tabulate)

    def figure(given: Figure) -> Figure:
        plot = part(given.plot, _is_chart, "what `chart_each` gives", "bindlib.plugin")
        also = {other: list(map(analysis, some)) for other, some in given.also.items()}
        return replace(given, plot=plot, tables=list(map(analysis, given.tables)), also=also)

    assert isinstance(experiment, Experiment)
    with by_line(path):
        return replace(
            experiment,
            figures=list(map(figure, figures)),
            settings=_checked_settings(experiment),
            design=part(experiment.design, _are_rows, "rows from `builder.patch` or `builder.rows`"),
            cost=part(experiment.cost, lambda cost: isinstance(cost, Cost) and cost.tokens > 0, "`size.cost(…)`"),
            variants=part(experiment.variants, _are_designs, "a list of designs, with no setting that a design lacks"),
        )


def _checked_settings(experiment: Experiment) -> dict[str, Any]:
    settings = json.loads(json.dumps(dict(experiment.settings)))
    entry = validate({key: value for key, value in settings.items() if value is not None}, Entry)
    for task in set(entry.tasks or ()) - {"all"}:
        load_task(task)
    return settings if experiment.design else REBIND | settings


def names_in(source: str) -> list[str]:
    """What a file that cannot be run seems to call its experiment and figures."""
    named = re.findall(r"""\b(?:Experiment|Figure)\(\s*(?:name\s*=\s*)?["']([a-z]\w*)["']""", source, re.ASCII)
    return [*named, *re.findall(r"^@captioned\(.*?^def (\w+)", source, re.MULTILINE | re.DOTALL)]


def _are_designs(designs: Any) -> bool:
    """Nothing would read a setting that `changed` did not know, so a typo there would pass unnoticed."""
    return isinstance(designs, list) and all(isinstance(one, Design) and not one.own for one in designs)


def _are_rows(rows: Any) -> bool:
    return isinstance(rows, pa.Table) and rows.schema.equals(PATCHES) and len(rows) > 0


def _are_tables(tables: Any) -> bool:
    return isinstance(tables, dict) and all(
        re.fullmatch(r"\w+", str(name)) and hasattr(table, "to_arrow") for name, table in tables.items()
    )


def _is_chart(chart: Any) -> bool:
    return hasattr(chart, "views") and hasattr(chart, "data")


@contextmanager
def by_line(path: str) -> Iterator[None]:
    """An error names the last line that it passed in this file."""
    try:
        yield
    except NotApplicable:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        lines += [error.lineno] if isinstance(error, SyntaxError) and error.filename == path else []
        cause = str(error) if isinstance(error, BindlibError) else f"{type(error).__name__}: {error}"
        raise BindlibError(f"{path}{f', line {lines[-1]}' if lines else ''}: {cause}") from None
