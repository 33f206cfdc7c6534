"""TargetRebind with more and more groups."""

from bindlib.experiments.grid import EFFECTS
from bindlib.study.experiment import Experiment, Figure

EXPERIMENT = Experiment(
    "group_count",
    figures=[
        Figure(
            "group_count",
            "The number of groups",
            """
            The patch at ℓ is repeated with different numbers of groups n. The first panel pools all positions, the
            second gives the accuracy on the unpatched originals, and the rest show effects by the positional index i_P
            for each n.

            Accuracy can change with n, so read each panel with its own. A guess also hits each mechanism's group once
            in n times, and the ends are a larger part of a short list; both raise the pooled positional share at small
            n.
            """,
            plot="bindlib.figures.generality:group_count",
            tables=[EFFECTS],
            paper="Figures 14–17",
            category="Generality",
            rank=210,
        ),
    ],
)
