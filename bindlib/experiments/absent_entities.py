"""Counterfactuals whose query or answer the original lacks (§3.4, §D.3)."""

from bindlib.experiments.grid import EFFECTS
from bindlib.study.experiment import Experiment, Figure, with_changes

EXPERIMENT = Experiment(
    "absent_entities",
    settings={"contexts": 4},
    variants=with_changes(kind="absent", shifts=(0, 1), absent=("none", "query", "target", "both")),
    figures=[
        Figure(
            "reflexive_pointer",
            "The reflexive pointer",
            """
            The reflexive mechanism predicts the counterfactual's answer, and so would a plain copy of that answer. To
            tell them apart, the right panels use counterfactuals whose answer occurs nowhere in the original. That word
            is scored beside the candidates, and counted as the absent answer when it beats them all.

            A pointer cannot be followed to a word that is not there, so at ℓ it leaves no band for the absent answer,
            whereas a copy does. The panels at ℓ+1 are the control: they show whether the model will give an absent word
            once it has been retrieved.

            These prompts played no part in choosing ℓ. But ℓ is chosen as the last layer that does not raise an absent
            answer's logit, so the right panels follow largely from that choice. The evidence for a pointer is the
            orange band at ℓ on the left: a model without one shows none.
            """,
            plot="bindlib.figures.pointers:reflexive_pointer",
            tables=[EFFECTS],
            paper="Figure 4",
            category="Pointers",
            rank=130,
        ),
        Figure(
            "absent_entities",
            "Absent entities",
            """
            The counterfactual's query, its answer, or both are replaced by entities that the original does not contain.
            The lexical or the reflexive mechanism then has nothing to point at, and has no band. A missing answer is
            scored beside the candidates, as an effect of its own.

            Each row is one removal. It shows the effects at ℓ, where the positional and mixed answers land at ℓ, and
            the effects at ℓ+1. The last is the control for whether a retrieved answer is carried over regardless.
            """,
            plot="bindlib.figures.pointers:absent_entities",
            tables=[EFFECTS],
            paper="Figures 28–30",
            category="Pointers",
            rank=140,
        ),
    ],
)
