"""TargetRebind along a model's `revisions` or `folders`."""

from bindlib.experiments.grid import EFFECTS
from bindlib.study.experiment import Experiment, Figure

EXPERIMENT = Experiment(
    "training_curve",
    figures=[
        Figure(
            "training_curve",
            "Training curve",
            """
            A model's checkpoints, in the order in which the config lists them and evenly spaced. The panels give the
            gate's clean accuracy, the layer ℓ, and each mechanism's share of the patches at ℓ, over all positions and
            in the middle. Bands are 95% intervals over replicates.

            Each checkpoint is localized and gated on its own. One that fails the gate keeps its accuracy and has no
            shares, and the lines break there. The models that list no checkpoints form one series together.
            """,
            plot="bindlib.figures.training:training_curve",
            tables=[EFFECTS],
            category="Generality",
            rank=204,
        ),
    ],
)
