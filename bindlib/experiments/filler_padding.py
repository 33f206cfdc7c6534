"""TargetRebind with filler between the groups (§5)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from bindlib.figures.chart import CONDITION, Panel, named
from bindlib.figures.stacks import Site, accuracy, by_run, confusion
from bindlib.figures.subplots import arranged
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.store.specs import Design
from bindlib.study.analyses import EFFECTS
from bindlib.study.config import Several
from bindlib.study.experiment import REBIND, Experiment, Setting, Settings, captioned
from bindlib.tasks.task import Task

_FILLER = "filler tokens per gap"


def fillers(plain: Design, entry: Settings, task: Task) -> list[Design]:
    return [replace(plain, filler_tokens=tokens) for tokens in sorted({0, *entry["filler_tokens"]})]


@captioned("Free-form text", [EFFECTS], paper="Figure 6", category="Generality", rank=230)
@view_per(*CONDITION)
def filler_padding(group: Sequence[Result]) -> Panel:
    """Sentences that name no entity are put into every gap between two groups, and drawn separately for the original
    and the counterfactual. The panel “all i_P” divides the patches at ℓ by effect for each amount of filler. The panel
    “clean accuracy” gives the accuracy on the unpatched originals, since a model that loses the task also loses its
    effects.

    Each map “filler tokens per gap” shows, for one amount, where the positional and mixed answers land for each patched
    position i_P. Its rows sum to 1.
    """
    group = sorted(group, key=lambda result: result.design.filler_tokens)
    runs = named(group, "{design.filler_tokens}")
    maps = [confusion(f"{name} {_FILLER}", Site(result)) for name, result in runs]
    return arranged([by_run("all i_P", runs, _FILLER), accuracy(runs, _FILLER), *maps])


EXPERIMENT = Experiment(
    "filler_padding",
    settings=REBIND | {"filler_tokens": Setting([10, 50], Several[Annotated[int, Field(ge=0, le=10_000)]])},
    variants=fillers,
    figures=[filler_padding],
)
