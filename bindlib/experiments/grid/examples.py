"""One real pair to illustrate the mechanisms, chosen by its indices and never by its outcome."""

import numpy as np
import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.effects import MECHANISMS, MIXED, NO_EFFECT, label
from bindlib.figures.chart import Panel, Text, labelled
from bindlib.figures.theme import COLOURS, at, facets, plain
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result, Tables
from bindlib.store.runs import Run, softmax
from bindlib.study.experiment import captioned


def tabulate(run: Run) -> Tables:
    """The first pair that tells the mechanisms apart, of those with i_P nearest the middle; or no tables."""
    n, role = run.spec.design.n_groups, run.spec.design.t_entity - 1
    for prompts, patches in run.replicates():
        rows = label(patches).filter("distinct")
        if rows.is_empty():
            continue
        pair = rows.sort((pl.col("i_p") - n // 2).abs(), "original_id", "counterfactual_id").head(1)
        original, counterfactual = (
            prompts.row(by_predicate=pl.col("prompt_id") == pair[name].item(), named=True)
            for name in ("original_id", "counterfactual_id")
        )
        answers = {
            "group": range(n),
            "target": [group[role] for group in original["groups"]],
            "before": softmax(np.array(original["clean_logits"])),
            "after": softmax(pair["logits"].item().to_numpy()),
        }
        described = pair.select("replicate", "layer", "i_p", "i_l", "i_r", "i_query", "prediction", "effect")
        texts = {"original": pl.lit(original["text"]), "counterfactual": pl.lit(counterfactual["text"])}
        return {"example_pair": described.with_columns(**texts), "example_answers": pl.DataFrame(answers)}
    return {}


@captioned("Three mechanisms", [tabulate], paper="Figures 1, 7", category="Set-up", rank=20, default=True)
@view_per_run
def mechanisms(result: Result) -> Panel:
    """The counterfactual's state at layer ℓ is patched into the original, at the last token or at the tokens that
    `offsets` lists in the settings. The two prompts bind the same entities differently, so that the positional, lexical
    and reflexive mechanisms each predict another answer, and none predicts the original's. With three groups, the
    lexical and reflexive answers coincide.

    The bars are the model's probabilities among the original's targets, “before the patch” and “after the patch”,
    coloured by the effect that each answer would count as. The pair is the first of those whose positional index is
    nearest the middle; what the model did played no part in choosing it.
    """
    if "example_pair" not in result.tables:
        return Panel(pl.DataFrame(), notes=["No pair of this run tells the mechanisms apart."])
    pair, answers = result.tables["example_pair"].row(0, named=True), result.tables["example_answers"]
    indices = {name: pair[index] for name, index in (MECHANISMS | {NO_EFFECT: "i_query"}).items()}
    roles = [" or ".join(name for name in indices if indices[name] == group) for group in answers["group"]]
    answers = answers.with_columns(role=pl.Series([role or MIXED for role in roles]))

    def answer(group: int) -> str:
        return f"{answers['target'][group]} (group {group})"

    rows = [
        ["Original", pair["original"]],
        ["Its answer", answer(pair["i_query"])],
        ["Counterfactual", pair["counterfactual"]],
        ["Positional predicts", f"{answer(pair['i_p'])}: at the position of the counterfactual's query"],
        ["Lexical predicts", f"{answer(pair['i_l'])}: bound to the counterfactual's query in the original"],
        ["Reflexive predicts", f"{answer(pair['i_r'])}: the counterfactual's own answer"],
        [f"Patched at layer {pair['layer']}", f"{answer(pair['prediction'])}: {pair['effect']}"],
    ]
    notes = ["This is one pair, so it has no interval and says nothing of how often each effect occurs."]
    return Panel(labelled(result, answers), _distributions(answers), Text(["Step", "Text"], rows), notes)


def _distributions(answers: pl.DataFrame) -> go.Figure:
    figure = facets(["before the patch", "after the patch"])
    for panel, moment in enumerate(("before", "after")):
        for (role,), rows in answers.group_by("role", maintain_order=True):
            bars = go.Bar(
                x=rows["group"].to_list(),
                y=rows[moment].to_list(),
                name=role,
                marker_color=COLOURS[role.split(" or ")[0]],
                hovertemplate="group %{x}<br>probability %{y:.3f}",
                legendrank=list(COLOURS).index(role.split(" or ")[0]),
                legendgroup=role,
                showlegend=panel == 0,
            )
            figure.add_trace(bars, **at(figure, panel))
    ticks = [f"{group}: {plain(target)}" for group, target in answers.select("group", "target").rows()]
    figure.update_yaxes(title="probability among the candidates", range=[0, 1])
    figure.update_xaxes(title="the original's targets", tickvals=answers["group"].to_list(), ticktext=ticks)
    return figure.update_layout(barmode="overlay")
