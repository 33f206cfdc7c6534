"""The cells in which two mechanisms predict one group."""

from bindlib.experiments.grid import EFFECTS
from bindlib.study.experiment import Experiment, Figure

EXPERIMENT = Experiment(
    "agreement",
    settings={"design": None, "width": None, "t_entity": ["first", "last"]},
    figures=[
        Figure(
            "agreement",
            "Mechanisms that agree",
            """
            Patches at ℓ in which two mechanisms point at the same group, while the third and the original's question
            point at others. The two that agree cannot be told apart, and form one band.

            The paper shows i_P = i_R at the first target and i_P = i_L at the last. If mechanisms add up, the joint
            band is larger than either mechanism's band in the effects by position.
            """,
            plot="bindlib.figures.positions:agreement",
            tables=[EFFECTS],
            paper="Figure 18",
            category="Effects",
            rank=110,
        ),
    ],
)
