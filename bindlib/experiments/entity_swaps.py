"""Patches of the entities' own tokens (§C)."""

from dataclasses import replace

from bindlib.store.specs import Design
from bindlib.study.experiment import Analysis, Experiment, Figure, Settings
from bindlib.tasks.task import Task


def swaps(plain: Design, entry: Settings, task: Task) -> list[Design]:
    """Table 2's swaps ask for the first entity or the last."""
    return [replace(plain, kind="swaps")] if plain.t_entity in (1, len(task.roles)) else []


EXPERIMENT = Experiment(
    "entity_swaps",
    settings={"contexts": 1, "layer_step": 1, "t_entity": ["first", "last"]},
    variants=swaps,
    figures=[
        Figure(
            "entity_swaps",
            "Entity swaps",
            """
            The counterfactual swaps the queried group with another: whole groups (PosSwap), their query entities
            (LexSwap) or their targets (RefSwap, at the first target). At one layer, the last entity of each of the two
            groups takes the state that the same entity has in the counterfactual. Accuracy is how often the answer then
            moves to the other group, whose position is the index.

            High accuracy marks the layers in which entity tokens hold that signal and the model has yet to read it. The
            lower panels pool the indices, with 95% intervals over replicates; the dotted line is how often the model
            gives that answer with no patch.
            """,
            plot="bindlib.figures.swaps:entity_swaps",
            tables=[Analysis("bindlib.analysis.swaps:tabulate")],
            paper="Figure 19, Table 2",
            category="Representations",
            rank=270,
        ),
    ],
)
