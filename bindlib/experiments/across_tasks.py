"""TargetRebind on each task."""

from collections.abc import Sequence

from bindlib.figures.chart import Panel, named
from bindlib.figures.stacks import each_by_position
from bindlib.figures.subplots import arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned


@captioned("Across tasks", [EFFECTS], paper="Figures 8, 9", category="Generality", rank=190)
@view_per("model", "t_entity", "n")
def across_tasks(group: Sequence[Result]) -> Panel:
    """Effects of the patch at ℓ by the positional index i_P, with one panel for each task. A model keeps one prompt
    style for all its tasks. Where ℓ or the patched tokens differ between them, a note says so.

    The selector t_entity counts the target's place in the clause from 1, so 2 is the last entity of a task with two
    roles and the middle one of a task with three. A task that failed the accuracy gate is named in a note and has no
    panel.
    """
    return arranged(each_by_position(named(group, "{task}")))


EXPERIMENT = Experiment("across_tasks", figures=[across_tasks])
