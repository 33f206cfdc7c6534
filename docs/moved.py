"""After "The pen is moved to Box C", does the positional signal point at the pen's old clause, or at the new one?"""

import polars as pl
import pyarrow as pa

from bindlib.plugin import Builder, Chart, Cost, Experiment, Figure, Panel, Result, Run, Size
from bindlib.plugin import arranged, bars, chart_each, label, labelled, shares

OUTCOMES = ["old clause", "new clause", "no effect", "other"]


def design(builder: Builder) -> pa.Table:
    """Two contexts with no word in common, so that only a position can carry over. In each, one object is moved.

    The counterfactual asks about its moved object or, as a control, about one that stayed. Its old clause is i_p.
    The original's own move is of another object, to a box that `extra_ids` scores: that is the new clause.
    """
    n, rows = builder.n, []
    for _ in range(builder.contexts):
        keys, boxes = builder.draw(2 * n + 2)
        ours, theirs = (builder.context(keys[at : at + n], boxes[at : at + n]) for at in (0, n))
        our_move, our_query, *free = builder.rng.permutation(n)
        sentence = " " + builder.settings["sentence"]
        original = builder.ask(ours.followed_by(sentence.format(*keys[our_move], boxes[-1])), our_query)
        for moved, stayed in zip(free, [*free[1:], free[0]], strict=True):
            context = theirs.followed_by(sentence.format(*keys[n + moved], boxes[-2]))
            for condition, asked in (("moved", moved), ("stayed", stayed)):
                question = builder.ask(context, asked)
                labels = {"condition": condition, "i_p": int(asked)}
                rows.append(builder.patch([original], [question], extra_ids=(builder.token(boxes[-1]),), **labels))
                rows.append(builder.rows([question], extra_ids=(builder.token(boxes[-2]),), **labels))  # unpatched
    return pa.concat_tables(rows)


def cost(size: Size) -> Cost:
    return size.cost(prompts=size.contexts * (size.n - 1), rows=size.contexts * 4 * (size.n - 2))


def tabulate(run: Run) -> dict[str, pl.DataFrame]:
    rows, answer, n = label(run.patches), pl.col("prediction"), run.spec.design.n_groups
    rows = rows.with_columns(
        patched=pl.col("counterfactual_id").is_not_null(),
        outcome=pl.when(answer == pl.col("i_p"))
        .then(pl.lit("old clause"))
        .when(answer == n)
        .then(pl.lit("new clause"))
        .when(answer == pl.col("i_query"))
        .then(pl.lit("no effect"))
        .otherwise(pl.lit("other")),
    )
    counts = rows.group_by("replicate", "patched", "condition", "outcome").agg(count=pl.len())
    return {"moved": shares(counts, OUTCOMES, by=["patched", "condition"], of="outcome")}


def plot(results: list[Result]) -> Chart:
    def panel(result: Result) -> Panel:
        table = labelled(result, result.tables["moved"])
        titles = {False: "what the counterfactual answers", True: "what the patched original answers"}
        return arranged([bars(title, table.filter(patched=on), "outcome", "condition") for on, title in titles.items()])

    return chart_each(results, panel)


EXPERIMENT = Experiment(
    "moved",
    settings={"tasks": "boxes", "t_entity": 2, "n_groups": 6, "contexts": 4, "sentence": "The {} is moved to Box {}."},
    design=design,
    cost=cost,
    figures=[
        Figure(
            "moved",
            "A moved object",
            """
            The counterfactual asks about an object that was moved, or about one that stayed. On the left, the model's
            own answer: for a moved object the new clause is right. On the right, the clause at which its last token's
            state points, when that is patched at ℓ into a prompt with other words.
            """,
            plot=plot,
            tables=[tabulate],
        )
    ],
)
