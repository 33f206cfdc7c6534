"""What the states say of a group's position (§B)."""

from bindlib.study.experiment import Analysis, Experiment, Figure, with_changes

EXPERIMENT = Experiment(
    "probes",
    settings={"contexts": 6, "layer_step": 2},
    variants=with_changes(kind="states"),
    figures=[
        Figure(
            "position_pca",
            "PCA of states",
            """
            Each point is the input of one block, on a clean run, projected on the first two principal components of all
            such states. Left: the last token of a group's last entity, coloured by that group's position. Right: the
            prompt's last token, coloured by the position of the group that is asked about.

            Positions that form separate clusters are easy to tell apart. Overlap in two components does not show that
            they cannot be: the probes test that. The components are fitted anew for each site and layer, and at most
            400 points are drawn.
            """,
            plot="bindlib.figures.states:position_pca",
            tables=[Analysis("bindlib.analysis.pca:tabulate", heavy=True)],
            paper="Figure 22 left",
            category="Representations",
            rank=250,
            default=True,
        ),
        Figure(
            "position_probes",
            "Position probes",
            """
            A multinomial logistic regression reads a group's position from a block's input: at the last token of the
            group's last entity, or at the last token of a prompt that asks about the group. Each state is scored by a
            probe that never saw its context. Whole replicates are held out, in five folds at most, or whole contexts if
            there are fewer than three replicates.

            The first panel pools the positions, with 95% intervals over replicates and chance dotted. The maps give
            each position's accuracy, with its interval in the hover. A probe shows what can be read from a state, not
            what the model uses.
            """,
            plot="bindlib.figures.states:position_probes",
            tables=[Analysis("bindlib.analysis.probes:tabulate", "probes", heavy=True)],
            paper="Figure 22 right",
            category="Representations",
            rank=260,
            default=True,
        ),
    ],
)
