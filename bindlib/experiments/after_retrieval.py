"""TargetRebind at the two layers after ℓ."""

from bindlib.experiments.grid import EFFECTS
from bindlib.study.experiment import Experiment, Figure, with_changes

EXPERIMENT = Experiment(
    "after_retrieval",
    variants=with_changes(shifts=(1, 2)),
    figures=[
        Figure(
            "after_retrieval",
            "After retrieval",
            """
            The patch of the main grid is repeated at the layers after ℓ, and its effects are shown by the positional
            index i_P. The grid's own result at ℓ comes first, if the study has it for this condition.

            Once the model has retrieved its answer, the patch carries that answer over, and it is counted as reflexive.
            An orange band that fills the later panels, but not the one at ℓ, therefore means that ℓ is the last layer
            before retrieval.
            """,
            plot="bindlib.figures.layers:after_retrieval",
            tables=[EFFECTS],
            also={"grid": [EFFECTS]},
            paper="Figure 12",
            category="Set-up",
            rank=40,
        ),
    ],
)
