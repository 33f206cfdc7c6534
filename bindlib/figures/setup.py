"""What was put to the model: the tasks (Table 1), and one pair of prompts (Figures 1 and 7)."""

from collections.abc import Sequence
from dataclasses import replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.effects import MECHANISMS, MIXED, NO_EFFECT, tokens_name
from bindlib.figures.chart import Chart, Panel, Text, chart, chart_each, labelled
from bindlib.figures.labels import target_name
from bindlib.figures.theme import COLOURS, at, facets, plain
from bindlib.store.results import Result
from bindlib.store.verdicts import Verdict

WORDS_SHOWN = 6


def task_table(results: Sequence[Result]) -> Chart:
    """A verdict is per model, task, target and n. One that failed is a row too, so none is left to a note."""
    judged = {
        (result.model, result.task, result.design.t_entity, result.verdict.n_groups): replace(
            result, failure=None, offsets=None, design=replace(result.design, n_groups=result.verdict.n_groups)
        )
        for result in results
    }
    return chart(judged.values(), _tasks, by=("model",))


def _tasks(group: Sequence[Result]) -> Panel:
    header = ["Task", "Pools", "A prompt", "Clean accuracy", "Scored form", "Patched", "Verdict"]
    rows = [[f"{r.task}, {target_name(r)}", *_cells(r.verdict)] for r in group]
    by_style = group[0].verdict.localized.accuracy_by_style
    styles = ", ".join(f"{style} {accuracy:.2f}" for style, accuracy in by_style.items())
    data = pl.concat((labelled(result, _record(result.verdict)) for result in group), how="diagonal_relaxed")
    notes = [f"Accuracy by prompt style, on the localization task: {styles}."] if styles else []
    return Panel(data, text=Text(header, rows), notes=notes)


def _cells(verdict: Verdict) -> list[str]:
    pools = [
        f"{role} ({len(words)}): {', '.join(words[:WORDS_SHOWN])}{', …' * (len(words) > WORDS_SHOWN)}"
        for role, words in verdict.pools.items()
    ]
    dropped = [f"Dropped: {_dropped(verdict)}"] if verdict.dropped else []
    interval = "[{:.2f}, {:.2f}]".format(*ends) if (ends := verdict.accuracy_interval) else "(no interval)"
    form = "all forms together" if verdict.all_forms else verdict.form
    return [
        "\n".join(pools + dropped),
        f"{verdict.example}\n→ {verdict.example_answer}",
        f"{verdict.accuracy:.2f} {interval} at n = {verdict.n_groups}",
        f"{form}, mass {verdict.mass:.3g}\nTop tokens: {', '.join(map(repr, verdict.top_tokens))}",
        _patched(verdict),
        "passed" if verdict.passed else f"failed: {verdict.failure}",
    ]


def _is_patched(verdict: Verdict) -> bool:
    return verdict.passed and verdict.layer is not None


def _patched(verdict: Verdict) -> str:
    if not _is_patched(verdict):
        return "–"
    site = f"{tokens_name(verdict.offsets)}, at ℓ = {verdict.layer}"
    return f"{site}\nNot judged. {verdict.unjudged}" if verdict.unjudged else site


def _dropped(verdict: Verdict) -> str:
    return "; ".join(f"{word} ({why})" for word, why in verdict.dropped.items())


def _record(verdict: Verdict) -> pl.DataFrame:
    low, high = verdict.accuracy_interval or (None, None)
    record = {
        "accuracy": verdict.accuracy,
        "low": low,
        "high": high,
        "passed": verdict.passed,
        "failure": verdict.failure,
        "style": verdict.localized.style,
        "form": verdict.form,
        "all_forms": verdict.all_forms,
        "mass": verdict.mass,
        "layer": verdict.layer,
        "offsets": str(verdict.offsets) if _is_patched(verdict) else None,
        "unjudged": verdict.unjudged,
        "copied": verdict.copied,
        "warnings": " ".join(verdict.warnings),
        "pools": "; ".join(f"{role}: {', '.join(words)}" for role, words in verdict.pools.items()),
        "dropped": _dropped(verdict),
        "prompt": verdict.example,
        "answer": verdict.example_answer,
    }
    by_style = verdict.localized.accuracy_by_style
    return pl.DataFrame([record | {f"localization_accuracy_{name}": by_style[name] for name in by_style}])


def mechanisms(results: Sequence[Result]) -> Chart:
    return chart_each(results, _pair)


def _pair(result: Result) -> Panel:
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
                hovertemplate="%{x}: %{y:.3f}",
                legendgroup=role,
                showlegend=panel == 0,
            )
            figure.add_trace(bars, **at(figure, panel))
    ticks = [f"{group}: {plain(target)}" for group, target in answers.select("group", "target").rows()]
    figure.update_yaxes(title="probability among the candidates", range=[0, 1])
    figure.update_xaxes(title="the original's targets", tickvals=answers["group"].to_list(), ticktext=ticks)
    return figure.update_layout(barmode="overlay")
