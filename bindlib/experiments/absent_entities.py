"""Counterfactuals whose query or answer the original lacks (§3.4, §D.3)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from bindlib.analysis.effects import ABSENT, share
from bindlib.figures.chart import CONDITION, Panel, named
from bindlib.figures.labels import joined
from bindlib.figures.stacks import Site, by_position, confusion
from bindlib.figures.subplots import Subplot, arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned, with_changes

_CONDITIONS = {"none": "answer present", "query": "query absent", "target": "answer absent", "both": "both absent"}


@captioned("The reflexive pointer", [EFFECTS], paper="Figure 4", category="Pointers", rank=130)
@view_per(*CONDITION)
def reflexive_pointer(group: Sequence[Result]) -> Panel:
    """The reflexive mechanism predicts the counterfactual's answer, and so would a plain copy of that answer. To tell
    them apart, the panels “answer present” use the usual counterfactuals, and the panels “answer absent” ones whose
    answer occurs nowhere in the original. That word is scored beside the candidates, and counted as the absent answer
    when it beats them all.

    A pointer cannot be followed to a word that is not there, so at ℓ it leaves no band for the absent answer, whereas a
    copy does. The panels at “ℓ+1” are the control: they show whether the model will give an absent word once it has
    been retrieved.

    These prompts played no part in choosing ℓ. But ℓ is chosen as the last layer that does not raise an absent answer's
    logit, so the panels “answer absent” follow largely from that choice. The evidence for a pointer is the orange band
    in “answer present” at ℓ: a model without one shows none.
    """
    subplots = [
        _drawn(by_position, Site(result, condition, shift), name)
        for name, result in named(group)
        for shift in (0, 1)
        for condition in ("none", "target")
    ]
    return arranged(subplots, 2, _copy_warnings(group))


@captioned("Absent entities", [EFFECTS], paper="Figures 28–30", category="Pointers", rank=140)
@view_per(*CONDITION)
def absent_entities(group: Sequence[Result]) -> Panel:
    """The counterfactual's query, its answer, or both are replaced by entities that the original does not contain. The
    lexical or the reflexive mechanism then has nothing to point at, and has no band. A missing answer is scored beside
    the candidates, as an effect of its own.

    Each removal (“query absent”, “answer absent”, “both absent”) has three panels. The bars at ℓ divide the patches by
    effect. The map “confusion” shows where the positional and mixed answers land at ℓ. The bars at “ℓ+1” are the
    control for whether a retrieved answer is carried over regardless.
    """
    subplots = [
        _drawn(subplot, Site(result, condition, shift), name)
        for name, result in named(group)
        for condition in ("query", "target", "both")
        for subplot, shift in ((by_position, 0), (confusion, 0), (by_position, 1))
    ]
    return arranged(subplots, 3, _copy_warnings(group))


def _drawn(subplot: Callable[[str, Site], Subplot], site: Site, run: str) -> Subplot:
    drawn = subplot(title := joined(_CONDITIONS[site.condition], site.layer_name, run), site)
    return replace(drawn, heading=f"confusion, {title}") if subplot is confusion else drawn


def _copy_warnings(group: Sequence[Result]) -> list[str]:
    chance = 1 / (group[0].design.n_groups + 1)
    copies = (float(share(Site(result, "target").counts(), pl.col("effect") == ABSENT).value) for result in group)
    return [
        f"At ℓ an answer that is absent from the original already wins {copied:.0%} of patches (chance "
        f"is {chance:.0%}). Retrieval has begun, so part of the reflexive share is a copy, not a pointer."
        for copied in copies
        if copied > chance
    ]


EXPERIMENT = Experiment(
    "absent_entities",
    settings={"contexts": 4},
    variants=with_changes(kind="absent", shifts=(0, 1), absent=("none", "query", "target", "both")),
    figures=[reflexive_pointer, absent_entities],
)
