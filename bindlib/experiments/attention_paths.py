"""Attention knockouts (§C)."""

from bindlib.study.experiment import Analysis, Experiment, Figure, with_changes

EXPERIMENT = Experiment(
    "attention_paths",
    settings={"contexts": 4, "layer_step": 4, "t_entity": ["first", "last"]},
    variants=with_changes(kind="knockout"),
    figures=[
        Figure(
            "attention_paths",
            "Attention paths",
            """
            Attention along one path is cut in all heads, over a window of layers, and each square is the accuracy that
            remains. In a path's name, last is the prompt's last token, query the entities that the question names,
            match the same entities in the context, next the token after them, and answer the right target in the
            context.

            Half of the contexts choose, for each path, the narrowest window that causes at least 80% of that path's
            largest drop in accuracy. The other half measure its drop from the clean run, and the window works if the
            95% interval of that drop lies above zero. None is found if no window lowers accuracy on the first half. The
            maps use both halves.
            """,
            plot="bindlib.figures.knockout:attention_paths",
            tables=[Analysis("bindlib.analysis.knockout:tabulate")],
            paper="§C",
            category="Representations",
            rank=280,
        ),
    ],
)
