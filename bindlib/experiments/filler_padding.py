"""TargetRebind with filler between the groups (§5)."""

from dataclasses import replace

from bindlib.experiments.grid import EFFECTS
from bindlib.store.specs import Design
from bindlib.study.experiment import REBIND, Experiment, Figure, Settings
from bindlib.tasks.task import Task


def fillers(plain: Design, entry: Settings, task: Task) -> list[Design]:
    return [replace(plain, filler_tokens=tokens) for tokens in sorted({0, *entry["filler_tokens"]})]


EXPERIMENT = Experiment(
    "filler_padding",
    settings=REBIND | {"filler_tokens": [10, 50]},
    variants=fillers,
    figures=[
        Figure(
            "filler_padding",
            "Free-form text",
            """
            Sentences that name no entity are put into every gap between two groups, and drawn separately for the
            original and the counterfactual. The first panel divides the patches at ℓ by effect for each amount of
            filler. The second gives the accuracy on the unpatched originals, since a model that loses the task also
            loses its effects.

            Each map shows, for one amount, where the positional and mixed answers land for each patched position i_P.
            Its rows sum to 1.
            """,
            plot="bindlib.figures.padding:filler_padding",
            tables=[EFFECTS],
            paper="Figure 6",
            category="Generality",
            rank=230,
        ),
    ],
)
