"""The grid's figures, each of which has its tables, its plot and its caption in one module."""

from bindlib.experiments.grid import (
    better_mixture,
    examples,
    mixture,
    noise_ceiling,
    positions,
    profiles,
    tasks,
    within_prompt,
)
from bindlib.study.experiment import Experiment

EXPERIMENT = Experiment(
    "grid",
    figures=[
        tasks.FIGURE,
        examples.FIGURE,
        *positions.FIGURES,
        *profiles.FIGURES,
        *mixture.FIGURES,
        noise_ceiling.FIGURE,
        within_prompt.FIGURE,
        better_mixture.FIGURE,
    ],
)
