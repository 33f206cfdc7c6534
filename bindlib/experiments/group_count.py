"""TargetRebind with more and more groups."""

from collections.abc import Sequence

from bindlib.figures.chart import Panel, named
from bindlib.figures.stacks import accuracy, by_run, each_by_position, middle_share
from bindlib.figures.subplots import arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned


@captioned("The number of groups", [EFFECTS], paper="Figures 14–17", category="Generality", rank=210)
@view_per("model", "task", "t_entity")
def group_count(group: Sequence[Result]) -> Panel:
    """The patch at ℓ is repeated with different numbers of groups n. The panel “all i_P” divides the patches by effect
    over all positions, and each panel “n =” does so by the positional index i_P. The panel “clean accuracy” gives the
    accuracy on the unpatched originals.

    Accuracy can change with n, so read each panel with its own. A guess also hits each mechanism's group once in n
    times, and the ends are a larger part of a short list; both raise the pooled positional share at small n. So the
    scorecard compares the panel “the middle”: the positional share p of the middle groups alone, corrected for chance
    as (p − 1/n) / (1 − 1/n).
    """
    group = sorted(group, key=lambda result: result.design.n_groups)
    runs = named(group, "{n}")
    summary = [by_run("all i_P", runs, "groups n"), middle_share(runs, "groups n"), accuracy(runs, "groups n")]
    return arranged([*summary, *each_by_position(named(group, "n = {n}"))])


EXPERIMENT = Experiment("group_count", figures=[group_count])
