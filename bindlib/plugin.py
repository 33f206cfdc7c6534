"""All that an experiment's file needs. docs/plugins.md has a worked example."""

from bindlib.analysis.effects import label, shares
from bindlib.analysis.intervals import ratio
from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Size
from bindlib.figures.chart import Chart, Panel, chart_each, labelled
from bindlib.figures.subplots import arranged, bars
from bindlib.store.results import Result
from bindlib.store.runs import Run
from bindlib.study.experiment import Experiment, Figure

__all__ = [
    "Builder",
    "Chart",
    "Cost",
    "Experiment",
    "Figure",
    "Panel",
    "Result",
    "Run",
    "Size",
    "arranged",
    "bars",
    "chart_each",
    "label",
    "labelled",
    "ratio",
    "shares",
]
