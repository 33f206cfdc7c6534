"""The grid's figures, from the modules that hold their tables, plots and captions."""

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
        tasks.task_table,
        examples.mechanisms,
        positions.effects_by_position,
        positions.effects_by_other_indices,
        positions.positional_confusion,
        profiles.positional_logits,
        profiles.interplay,
        mixture.mixture_scores,
        mixture.mixture_weights,
        noise_ceiling.noise_ceiling,
        within_prompt.within_prompt,
        better_mixture.better_mixture,
    ],
)
