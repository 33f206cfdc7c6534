"""The authors' own data, refitted. It runs no model."""

from bindlib.experiments.grid import MIXTURE
from bindlib.study.experiment import Experiment, Figure

EXPERIMENT = Experiment(
    "authors_data",
    settings={},
    variants=lambda *_: [],
    figures=[
        Figure(
            "authors_data",
            "The authors' data",
            """
            The paper's authors published the mean distribution of every cell (i_P, i_L, i_R) for gemma-2-2b-it. Here
            bindlib's own code fits them, which checks that code against the paper without running a model. The files do
            not name their task; their three targets and their match with Figure 5 point to music. They hold no single
            rows, so nothing here has an interval, and the oracle, which needs logits, cannot be fitted.

            The first view gives each row of Figure 5 beside the paper's value, with Table 3's KL divergences. The
            paper's two rows of a single lexical or reflexive term lie below uniform, which no fit does: compare them
            with the one-hots that are not fitted. The first KL of such a one-hot is set by fit.kl_floor.

            The second view draws Equation 2's parameters against n; a σ of 0.05 is at its floor. The study's own models
            stand beside gemma once mixture_weights is built, first targets with the first and last with the last; their
            numbers are in that figure's CSV. The third adds better_mixture's terms, which are chosen on the validation
            cells and scored on the test cells.
            """,
            plot="bindlib.figures.authors_data:authors_data",
            beside={"grid": [MIXTURE]},
            paper="Figure 5, Table 3",
            category="Mixture",
            rank=180,
        ),
    ],
)
