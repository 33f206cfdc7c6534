"""What was put to the model, and how the gate judged it (Table 1)."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bindlib.analysis.effects import tokens_name
from bindlib.figures.chart import Chart, Panel, Text, chart, labelled
from bindlib.figures.labels import target_name
from bindlib.store.results import Result
from bindlib.store.verdicts import Verdict
from bindlib.study.experiment import captioned

WORDS_SHOWN = 6


@captioned("Tasks", also={"across_tasks": []}, paper="Table 1", category="Set-up", rank=10, default=True)
def task_table(results: Sequence[Result]) -> Chart:
    """Each task and target as the model met it: the words that survive its tokenizer, a real prompt with its answer,
    and the accuracy of clean runs with a 95% interval. The gate judges by that accuracy; a condition that failed has no
    figures of effects.

    The scored form is the spacing and case of the tokens whose logits are read. Where no one form holds most of the
    probability, each candidate's forms are scored together. The mass is those tokens' mean share of the whole
    vocabulary's probability. A small mass means that the model would rather write something else: see its top tokens.
    The CSV lists the pools in full, and gives the patched tokens as `offsets`, the warnings, and how often an answer
    that is absent from the original is copied at ℓ.
    """
    # A verdict is per model, task, target and n. One that failed is a row too, so none is left to a note.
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
