"""Counterfactuals whose query or answer the original lacks (§3.4, §D.3)."""

from collections.abc import Callable, Sequence

import polars as pl

from bindlib.analysis.effects import ABSENT, share
from bindlib.figures.chart import Chart, Panel, chart, named
from bindlib.figures.labels import joined
from bindlib.figures.stacks import Site, by_position, confusion
from bindlib.figures.subplots import Subplot, arranged
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, Figure, with_changes

_CONDITIONS = {"none": "answer present", "query": "query absent", "target": "answer absent", "both": "both absent"}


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


EXPERIMENT = Experiment(
    "absent_entities",
    settings={"contexts": 4},
    variants=with_changes(kind="absent", shifts=(0, 1), absent=("none", "query", "target", "both")),
    figures=[
        Figure(
            "reflexive_pointer",
            "The reflexive pointer",
            """
            The reflexive mechanism predicts the counterfactual's answer, and so would a plain copy of that answer. To
            tell them apart, the right panels use counterfactuals whose answer occurs nowhere in the original. That word
            is scored beside the candidates, and counted as the absent answer when it beats them all.

            A pointer cannot be followed to a word that is not there, so at ℓ it leaves no band for the absent answer,
            whereas a copy does. The panels at ℓ+1 are the control: they show whether the model will give an absent word
            once it has been retrieved.

            These prompts played no part in choosing ℓ. But ℓ is chosen as the last layer that does not raise an absent
            answer's logit, so the right panels follow largely from that choice. The evidence for a pointer is the
            orange band at ℓ on the left: a model without one shows none.
            """,
            plot=reflexive_pointer,
            tables=[EFFECTS],
            paper="Figure 4",
            category="Pointers",
            rank=130,
        ),
        Figure(
            "absent_entities",
            "Absent entities",
            """
            The counterfactual's query, its answer, or both are replaced by entities that the original does not contain.
            The lexical or the reflexive mechanism then has nothing to point at, and has no band. A missing answer is
            scored beside the candidates, as an effect of its own.

            Each row is one removal. It shows the effects at ℓ, where the positional and mixed answers land at ℓ, and
            the effects at ℓ+1. The last is the control for whether a retrieved answer is carried over regardless.
            """,
            plot=absent_entities,
            tables=[EFFECTS],
            paper="Figures 28–30",
            category="Pointers",
            rank=140,
        ),
    ],
)
