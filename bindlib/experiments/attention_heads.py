"""Which heads carry each mechanism."""

from dataclasses import replace

from bindlib.store.specs import Design
from bindlib.study.experiment import Analysis, Experiment, Figure, Settings
from bindlib.tasks.task import Task


def around(plain: Design, entry: Settings, task: Task) -> list[Design]:
    return [replace(plain, kind="heads", shifts=tuple(range(-entry["radius"], entry["radius"] + 1)))]


EXPERIMENT = Experiment(
    "attention_heads",
    settings={"contexts": 3, "radius": 2},
    variants=around,
    figures=[
        Figure(
            "attention_heads",
            "Attention heads",
            """
            One head's output at the last token is patched from the counterfactual, in the blocks around ℓ. Its effect
            on a mechanism is the change from the clean run in that candidate's logit, less the mean change of the
            neutral groups, which no mechanism predicts and the original does not ask for. The lower maps give the
            head's attention from the last token to the candidate's target, less its mean attention to a neutral one,
            with the last token patched at ℓ or, in an earlier block, at that block's input. No other token is patched,
            whatever the condition's other figures do. Intervals are in the hover.

            Half of the replicates choose each mechanism's five top heads. The table gives their mean effect on the
            other half, beside that of as many other heads drawn at random, with 95% intervals. Heads are patched one at
            a time, so heads that act only together are missed. From block ℓ on, a head can carry the counterfactual's
            retrieved answer, which counts as reflexive here though it is no pointer.
            """,
            plot="bindlib.figures.heads:attention_heads",
            tables=[Analysis("bindlib.analysis.heads:tabulate")],
            category="Beyond the paper",
            rank=330,
        ),
    ],
)
