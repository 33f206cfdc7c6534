"""TargetRebind with fewer groups, padded to the length of the most (§G)."""

from dataclasses import replace

from bindlib.experiments.grid import EFFECTS
from bindlib.store.specs import Design
from bindlib.study.experiment import Experiment, Figure, Settings
from bindlib.tasks.task import Task


def lengths(plain: Design, entry: Settings, task: Task) -> list[Design]:
    largest = max(entry["n_groups"])
    return [plain, replace(plain, pad_to=largest)] if plain.n_groups < largest else [plain]


EXPERIMENT = Experiment(
    "length_control",
    variants=lengths,
    figures=[
        Figure(
            "length_control",
            "Length control",
            """
            More groups also make a longer prompt. To separate the two, each n is run plain, and again with fillers that
            bring its context to the length of the largest n. Each bar divides the patches at ℓ by effect, over all
            positions, and the accuracy on the unpatched originals stands beside it.

            If length were the cause, the padded bars would all look like the last one. If the number of groups is, they
            follow the plain bars.
            """,
            plot="bindlib.figures.padding:length_control",
            tables=[EFFECTS],
            paper="Figure 27",
            category="Generality",
            rank=240,
        ),
    ],
)
