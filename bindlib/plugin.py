"""All that an experiment's file needs. docs/plugins.md has a worked example.

The names for tables and plots load on first use, so that a file which reads them as `plugin.shares` is quick to plan.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bindlib.designs.builder import Builder
from bindlib.designs.edits import Edit, Site
from bindlib.designs.kind import Cost, Size
from bindlib.experiments.grid import MIXTURE
from bindlib.study.experiment import Analysis, Experiment, Figure

if TYPE_CHECKING:
    from bindlib.analysis.effects import label, shares
    from bindlib.analysis.intervals import ratio
    from bindlib.engine.tail import Tail as Tail  # not in `__all__`, since it imports torch
    from bindlib.figures.chart import Chart, Panel, Text, chart_each, labelled
    from bindlib.figures.subplots import arranged, bars, curves
    from bindlib.figures.traces import hover
    from bindlib.store.results import Result
    from bindlib.store.runs import Run

__all__ = [
    "MIXTURE", "Analysis", "Builder", "Chart", "Cost", "Edit", "Experiment", "Figure", "Panel", "Result", "Run", "Site",
    "Size", "Text", "arranged", "bars", "chart_each", "curves", "hover", "label", "labelled", "ratio", "shares",
]  # fmt: skip

_HOMES = {
    "analysis.effects": ("label", "shares"),
    "analysis.intervals": ("ratio",),
    "engine.tail": ("Tail",),
    "figures.chart": ("Chart", "Panel", "Text", "chart_each", "labelled"),
    "figures.subplots": ("arranged", "bars", "curves"),
    "figures.traces": ("hover",),
    "store.results": ("Result",),
    "store.runs": ("Run",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"bindlib.{module}"), name)
    raise AttributeError(f"module 'bindlib.plugin' has no attribute {name!r}")
