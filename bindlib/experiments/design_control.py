"""Whether the crossed design measures what the paper's paired sampling does."""

from dataclasses import replace

from bindlib.experiments.grid import EFFECTS, LOGITS
from bindlib.store.specs import Design
from bindlib.study.experiment import Experiment, Figure, Settings
from bindlib.tasks.task import Task


def both_samplings(plain: Design, entry: Settings, task: Task) -> list[Design]:
    return [plain, replace(plain, kind="paired", width=1, contexts=None, pairs=entry["pairs"])]


EXPERIMENT = Experiment(
    "design_control",
    settings={"width": None, "contexts": None, "pairs": 100},
    variants=both_samplings,
    inherits=lambda config: {"replicates": max(config.study.replicates, 20)},
    figures=[
        Figure(
            "design_control",
            "Crossed and paired designs",
            """
            The crossed design patches every counterfactual into every original, so the two prompts of a pair share few
            clauses. The paper's paired design gives each original a counterfactual that differs from it in two swaps.
            Both are run at ℓ and compared on the rows whose four indices differ: effects by i_P, the confusion of
            positional and mixed answers, and mean logits.

            The third column and the last panel are crossed less paired, with 95% intervals. A dot marks a cell whose
            interval excludes zero; about one cell in twenty gets one even if the designs agree. An interval that
            includes zero shows agreement only as far as it is narrow, so a note gives the largest difference that each
            leaves open.
            """,
            plot="bindlib.figures.design_control:design_control",
            tables=[EFFECTS, LOGITS],
            category="Set-up",
            rank=50,
        ),
    ],
)
