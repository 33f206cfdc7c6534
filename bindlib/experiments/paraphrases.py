"""TargetRebind with one phrasing, and with many (§D.4)."""

from collections.abc import Sequence
from dataclasses import replace

from bindlib.figures.chart import CONDITION, Panel, named
from bindlib.figures.stacks import accuracy, each_by_position, overall_difference
from bindlib.figures.subplots import arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned


@captioned("Paraphrases", [EFFECTS], paper="Figure 21", category="Generality", rank=220)
@view_per(*CONDITION)
def paraphrases(group: Sequence[Result]) -> Panel:
    """Effects of the patch at ℓ by the positional index i_P, with every group in the task's usual clause (“one
    phrasing”), and with one of the task's phrasings drawn for each group (“paraphrased”).

    The panel “clean accuracy” gives the accuracy on the unpatched originals, and “paraphrased − one phrasing” gives the
    difference in each effect's overall share with its 95% interval. Phrasing is shown not to matter only as far as
    those intervals are narrow and near zero.
    """
    fixed = [result for result in group if not result.design.paraphrase]
    varied = [result for result in group if result.design.paraphrase]
    runs = named(fixed, "one phrasing") + named(varied, "paraphrased")
    subplots = [*each_by_position(runs), accuracy(runs, "contexts")]
    if not (fixed and varied):
        return arranged(subplots, 2, ["A comparison needs a run with paraphrases and one without."])
    return arranged([*subplots, overall_difference("paraphrased − one phrasing", varied[0], fixed[0])], 2)


EXPERIMENT = Experiment(
    "paraphrases", variants=lambda plain, *_: [plain, replace(plain, paraphrase=True)], figures=[paraphrases]
)
