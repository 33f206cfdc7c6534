"""Decorators that turn the drawing of one view into a figure's plot, which takes the results of all its runs."""

from collections.abc import Callable, Sequence
from functools import wraps

from bindlib.figures.chart import Chart, Panel, chart, chart_each
from bindlib.store.results import Result

Plot = Callable[[Sequence[Result]], Chart]
Drawn = Panel | Sequence[Panel]


def view_per(*selectors: str) -> Callable[[Callable[[Sequence[Result]], Drawn]], Plot]:
    """The function is given each group of results that agree in these parts of their condition."""
    return lambda render: wraps(render)(lambda results: chart(results, render, selectors))


def view_per_run(render: Callable[[Result], Drawn]) -> Plot:
    return wraps(render)(lambda results: chart_each(results, render))
