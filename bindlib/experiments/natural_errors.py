"""Whether the mixture predicts the errors that a model makes with no patch."""

from bindlib.experiments.grid import MIXTURE
from bindlib.study.experiment import Analysis, Experiment, Figure, with_changes

EXPERIMENT = Experiment(
    "natural_errors",
    settings={"contexts": 10},
    variants=with_changes(kind="clean"),
    figures=[
        Figure(
            "natural_errors",
            "Natural errors",
            """
            No patch is made: every group of each context is asked about. The upper panels count answers, as the
            candidate with the highest logit: accuracy by the queried position, and the share of each position's
            questions that go to each wrong group. Bands are 95% intervals over replicates.

            With no patch the three mechanisms agree, so the mixture, fitted to patched runs alone, predicts a
            distribution for each position. The lower panels and the table compare it with the measured mean
            probabilities, beside a baseline that gives the right answer its overall mean probability at every position
            and spreads the rest evenly. The baseline takes that mean from these very runs, which favours it; the score
            on wrong answers only gives it no such help. The intervals treat the fitted mixture as fixed.
            """,
            plot="bindlib.figures.natural_errors:natural_errors",
            tables=[Analysis("bindlib.analysis.natural_errors:tabulate")],
            also={"grid": [MIXTURE]},
            category="Beyond the paper",
            rank=320,
        ),
    ],
)
