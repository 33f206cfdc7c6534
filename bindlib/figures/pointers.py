"""Whether the lexical and reflexive signals are pointers: take away what they point at (§3.4, §D.3, §F)."""

from collections.abc import Callable, Sequence

import polars as pl

from bindlib.analysis.effects import ABSENT, share
from bindlib.figures.chart import Chart, Panel, chart, named
from bindlib.figures.labels import joined
from bindlib.figures.stacks import Site, accuracy, by_position, confusion
from bindlib.figures.subplots import Subplot, arranged
from bindlib.store.results import Result

_CONDITIONS = {
    "none": "answer present",
    "query": "query absent",
    "target": "answer absent",
    "both": "both absent",
    "plain": "no cut",
    "cut": "attention to i_R cut",
}


def reflexive_pointer(results: Sequence[Result]) -> Chart:
    def subplots(name: str, result: Result) -> list[Subplot]:
        sites = [Site(result, condition, shift) for shift in (0, 1) for condition in ("none", "target")]
        return [by_position(_title(site, name), site) for site in sites]

    return _absent_chart(results, subplots, columns=2)


def absent_entities(results: Sequence[Result]) -> Chart:
    def subplots(name: str, result: Result) -> list[Subplot]:
        steps = [(by_position, 0), (confusion, 0), (by_position, 1)]
        return [
            subplot(_title(site := Site(result, condition, shift), name), site)
            for condition in ("query", "target", "both")
            for subplot, shift in steps
        ]

    return _absent_chart(results, subplots, columns=3)


def target_knockout(results: Sequence[Result]) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        subplots = [
            by_position(_title(site := Site(result, condition, shift), name), site)
            for name, result in named(group)
            for shift in (0, 1)
            for condition in ("plain", "cut")
        ]
        clean = accuracy(named(group, "no patch, no cut"), "originals")
        return arranged([*subplots, clean], columns=2)

    return chart(results, render)


def _absent_chart(results: Sequence[Result], subplots: Callable[[str, Result], list[Subplot]], columns: int) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        notes = [note for result in group for note in _copy_warning(result)]
        return arranged([subplot for run in named(group) for subplot in subplots(*run)], columns, notes)

    return chart(results, render)


def _title(site: Site, name: str) -> str:
    return joined(_CONDITIONS[site.condition], site.layer_name, name)


def _copy_warning(result: Result) -> list[str]:
    copied = float(share(Site(result, "target").counts(), pl.col("effect") == ABSENT).value)
    if copied > (chance := 1 / (result.design.n_groups + 1)):
        return [
            f"At ℓ an answer that is absent from the original already wins {copied:.0%} of patches (chance "
            f"is {chance:.0%}). Retrieval has begun, so part of the reflexive share is a copy, not a pointer."
        ]
    return []
