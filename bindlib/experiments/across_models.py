"""TargetRebind on each model."""

from collections.abc import Sequence

from bindlib.figures.chart import Panel, named
from bindlib.figures.stacks import each_by_position
from bindlib.figures.subplots import arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned


@captioned("Across models", [EFFECTS], paper="Figures 10, 11", category="Generality", rank=200)
@view_per("task", "t_entity", "n")
def across_models(group: Sequence[Result]) -> Panel:
    """Effects of the patch by the positional index i_P, with one panel for each model. Each is patched at its own layer
    ℓ and tokens, and prompted in its own style, as the notes say.

    Where the styles differ, a difference between panels may come from the prompt and not from the model. A model that
    failed the accuracy gate is named in a note and has no panel.
    """
    return arranged(each_by_position(named(group, "{model}")))


EXPERIMENT = Experiment("across_models", figures=[across_models])
