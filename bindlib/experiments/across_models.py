"""TargetRebind on each model."""

from bindlib.experiments.grid import EFFECTS
from bindlib.study.experiment import Experiment, Figure

EXPERIMENT = Experiment(
    "across_models",
    figures=[
        Figure(
            "across_models",
            "Across models",
            """
            Effects of the patch by the positional index i_P, with one panel for each model. Each is patched at its own
            layer ℓ and tokens, and prompted in its own style, as the notes say.

            Where the styles differ, a difference between panels may come from the prompt and not from the model. A
            model that failed the accuracy gate is named in a note and has no panel.
            """,
            plot="bindlib.figures.generality:across_models",
            tables=[EFFECTS],
            paper="Figures 10, 11",
            category="Generality",
            rank=200,
        ),
    ],
)
