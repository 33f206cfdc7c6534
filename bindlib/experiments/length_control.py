"""TargetRebind with fewer groups, padded to the length of the most (§G)."""

from collections.abc import Sequence
from dataclasses import replace

from bindlib.figures.chart import Panel, named
from bindlib.figures.stacks import accuracy, by_run, middle_share
from bindlib.figures.subplots import arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.store.specs import Design
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, Settings, captioned
from bindlib.tasks.task import Task


def lengths(plain: Design, entry: Settings, task: Task) -> list[Design]:
    largest = max(entry["n_groups"])
    return [plain, replace(plain, pad_to=largest)] if plain.n_groups < largest else [plain]


@captioned("Length control", [EFFECTS], paper="Figure 27", category="Generality", rank=240)
@view_per("model", "task", "t_entity")
def length_control(group: Sequence[Result]) -> Panel:
    """More groups also make a longer prompt. To separate the two, each n is run plain, and again with fillers that
    bring its context to the length of the largest n. In the panels “plain” and “padded” each bar divides the patches at
    ℓ by effect, over all positions. The panels “clean accuracy” give the accuracy on the unpatched originals. The
    panels “the middle” give what the scorecard compares: the positional share p of the middle groups, corrected for
    chance as (p − 1/n) / (1 − 1/n).

    If length were the cause, the padded bars would all look like that of the largest n. If the number of groups is,
    they follow the plain bars.
    """
    group = sorted(group, key=lambda result: result.design.n_groups)
    lengths = sorted({result.design.pad_to for result in group if result.design.pad_to})
    series = {"plain": [result for result in group if not result.design.pad_to]}
    for length in lengths:  # the plain run at that n has the length already, and ends the series
        same = [result for result in group if (result.design.pad_to or result.design.n_groups) == length]
        series[f"padded to the length of n = {length}"] = same
    subplots = []
    for title, some in series.items():
        if runs := named(some, "{n}"):
            subplots += [
                by_run(title, runs, "groups n"),
                middle_share(runs, "groups n", f"the middle, {title}"),
                accuracy(runs, "groups n", f"clean accuracy, {title}"),
            ]
    return arranged(subplots, 3, [] if lengths else ["No padded run: the control needs two values of n."])


EXPERIMENT = Experiment("length_control", variants=lengths, figures=[length_control])
