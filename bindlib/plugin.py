"""All that a plugin may use. docs/plugins.md describes each name."""

from bindlib.analysis.effects import label, shares
from bindlib.analysis.intervals import ratio
from bindlib.designs.builder import Builder
from bindlib.designs.edits import Edit, Site
from bindlib.designs.kind import Cost, Size
from bindlib.figures.chart import Chart, Panel, Text, chart_each, labelled
from bindlib.figures.subplots import arranged, bars, curves
from bindlib.figures.traces import hover
from bindlib.store.results import Result
from bindlib.store.runs import Run
from bindlib.study.analyses import MIXTURE
from bindlib.study.experiment import Analysis, Experiment, Figure

__all__ = [
    "MIXTURE", "Analysis", "Builder", "Chart", "Cost", "Edit", "Experiment", "Figure", "Panel", "Result", "Run", "Site",
    "Size", "Text", "arranged", "bars", "chart_each", "curves", "hover", "label", "labelled", "ratio", "shares",
]  # fmt: skip
