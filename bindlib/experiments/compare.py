"""TargetRebind on several models, wordings or checkpoints, with the differences between them."""

from bindlib.experiments.grid import EFFECTS
from bindlib.study.experiment import Analysis, Experiment, Figure

EXPERIMENT = Experiment(
    "compare",
    figures=[
        Figure(
            "compare",
            "Comparison",
            """
            Runs that differ in their model, or in their task, on one plot. To compare wordings, list each as a task, or
            list one model twice with different prompts. The first panels give each mechanism's share by the positional
            index i_P. The next give each run minus the one chosen under "against", and the last the same over all i_P.
            Bands and whiskers are 95% intervals, which are not corrected for their number.

            Two runs are paired if they drew the same prompts, or other words in the same order. Their errors then
            partly cancel, and the interval of their difference is narrower. Each model is patched at its own layer ℓ
            and tokens, and prompted in its own style, so a difference may come from those too.
            """,
            plot="bindlib.figures.comparison:compare",
            tables=[EFFECTS, Analysis("bindlib.analysis.comparison:tabulate")],
            category="Generality",
            rank=202,
        ),
    ],
)
