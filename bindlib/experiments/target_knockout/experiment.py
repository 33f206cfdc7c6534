"""The effects with and without the cut."""

from collections.abc import Sequence

from bindlib.experiments.target_knockout.design import KINDS
from bindlib.figures.chart import CONDITION, Panel, named
from bindlib.figures.labels import joined
from bindlib.figures.stacks import Site, accuracy, by_position
from bindlib.figures.subplots import arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned, with_changes


@captioned("The target cut off", [EFFECTS], paper="Figure 23", category="Pointers", rank=150)
@view_per(*CONDITION)
def target_knockout(group: Sequence[Result]) -> Panel:
    """The usual patch is made with a cut (“attention to i_R cut”) and without (“no cut”), at ℓ and at “ℓ+1”. Under the
    cut, from the patched layer up, neither the last token nor any other that is patched may attend to the original's
    target at i_R.

    A pointer needs that attention, so the cut would shrink the orange band. An answer that has already been retrieved
    does not, so the cut would leave the band as it is. The panel “clean accuracy” gives the accuracy on the same
    originals with neither patch nor cut.
    """
    subplots = [
        by_position(joined(title, (site := Site(result, condition, shift)).layer_name, name), site)
        for name, result in named(group)
        for shift in (0, 1)
        for condition, title in (("plain", "no cut"), ("cut", "attention to i_R cut"))
    ]
    clean = accuracy(named(group, "no patch, no cut"), "originals")
    return arranged([*subplots, clean], columns=2)


EXPERIMENT = Experiment(
    "target_knockout", kinds=KINDS, variants=with_changes(shifts=(0, 1), cut_target=True), figures=[target_knockout]
)
