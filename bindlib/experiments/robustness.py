"""Whether a verdict survives other layers, tokens, rows and counts."""

from dataclasses import replace

from bindlib.store.specs import Design, from_the_end
from bindlib.study.experiment import REBIND, Analysis, Experiment, Figure, Settings
from bindlib.tasks.task import Task


def choices(plain: Design, entry: Settings, task: Task) -> list[Design]:
    """ℓ and the condition's own offsets are always among them, since the others are compared with those."""
    offsets = tuple(sorted({from_the_end(some) for some in entry["offsets"]}))
    shifts, layers = tuple(sorted({0, *entry["shifts"]})), tuple(sorted(set(entry["layers"])))
    return [replace(plain, shifts=shifts, layers=layers, offsets=offsets, keep_ties=True, score_counterfactuals=True)]


EXPERIMENT = Experiment(
    "robustness",
    settings=REBIND | {"shifts": [-2, -1, 0, 1], "layers": [], "offsets": [[-1], [-1, -2, -3, -4]]},
    variants=choices,
    figures=[
        Figure(
            "robustness",
            "Robustness of the verdicts",
            """
            Would another analyst reach the same verdict? Each point is one check of the scorecard with its 95%
            interval, and the check holds if that interval lies above the dotted line. The panels' columns are the
            checks: the positional share at the first and at the last position minus that in the middle, and, at the
            first and last target, the lead of one mechanism over the other. Their rows are the tokens that are patched,
            and within a panel the layer varies.

            Black points use all rows, and red ones only those whose original and counterfactual are both answered
            correctly without a patch. Circles count the rows whose four indices differ, as every other figure does.
            Diamonds count as the authors do: rows with i_L = i_R are kept and their answer is lexical, and rows with no
            effect are dropped.

            A verdict flips if other choices give another outcome than the usual ones. A combination that leaves no rows
            is not run. Some flips are to be expected: after ℓ the patch carries the retrieved answer, which counts as
            reflexive, and well before ℓ it may do nothing, which leaves a check undecided.
            """,
            plot="bindlib.figures.robustness:robustness",
            tables=[Analysis("bindlib.analysis.robustness:tabulate")],
            category="Effects",
            rank=120,
        ),
    ],
)
