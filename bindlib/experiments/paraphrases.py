"""TargetRebind with one phrasing, and with many (§D.4)."""

from dataclasses import replace

from bindlib.experiments.grid import EFFECTS
from bindlib.study.experiment import Experiment, Figure

EXPERIMENT = Experiment(
    "paraphrases",
    variants=lambda plain, *_: [plain, replace(plain, paraphrase=True)],
    figures=[
        Figure(
            "paraphrases",
            "Paraphrases",
            """
            Effects of the patch at ℓ by the positional index i_P, with every group in the task's usual clause, and with
            one of the task's phrasings drawn for each group.

            The lower panels give the accuracy on the unpatched originals, and the difference in each effect's overall
            share with its 95% interval. Phrasing is shown not to matter only as far as those intervals are narrow and
            near zero.
            """,
            plot="bindlib.figures.generality:paraphrases",
            tables=[EFFECTS],
            paper="Figure 21",
            category="Generality",
            rank=220,
        ),
    ],
)
