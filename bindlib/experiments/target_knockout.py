"""TargetRebind with attention to the target at i_R cut (§F)."""

from bindlib.experiments.grid import EFFECTS
from bindlib.study.experiment import Experiment, Figure, with_changes

EXPERIMENT = Experiment(
    "target_knockout",
    variants=with_changes(shifts=(0, 1), cut_target=True),
    figures=[
        Figure(
            "target_knockout",
            "The target cut off",
            """
            The usual patch is made with and without a cut: from the patched layer up, neither the last token nor any
            other that is patched may attend to the original's target at i_R.

            A pointer needs that attention, so the cut would shrink the orange band. An answer that has already been
            retrieved does not, so the cut would leave the band as it is. The last panel is the accuracy on the same
            originals with neither patch nor cut.
            """,
            plot="bindlib.figures.pointers:target_knockout",
            tables=[EFFECTS],
            paper="Figure 23",
            category="Pointers",
            rank=150,
        ),
    ],
)
