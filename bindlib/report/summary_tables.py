"""The first page's two tables, and its methods paragraph, as files for a paper."""

from collections.abc import Sequence
from pathlib import Path

from bindlib.analysis.claims import CLAIMS, Judgement
from bindlib.analysis.effects import tokens_name
from bindlib.figures.chart import Text
from bindlib.figures.settings import model_line
from bindlib.report import typeset
from bindlib.report.prose import methods
from bindlib.report.summary import ModelSummary
from bindlib.store.files import write_atomically


def write_for_a_paper(folder: Path, models: Sequence[ModelSummary]) -> None:
    notes = [model_line(model.name, model.setup) for model in models]
    warnings = [
        f"{model.name}, {one.task}, {one.target}: {text}"
        for model in models
        for one in model.conditions
        for text in ([f"not shown. {one.failure}"] if one.failure else one.verdict.warnings)
    ]
    tokens = [
        f"{model.name}, {one.task}, {one.target}, n = {one.n}: the patch is of {tokens_name(one.verdict.offsets)}."
        for model in models
        for one in model.conditions
        if one.shares and one.verdict.offsets != [-1]
    ]
    remarks = list(dict.fromkeys([*notes, *tokens, *warnings, "Brackets are 95% intervals."]))
    for suffix in typeset.FORMATS:
        texts = {
            "summary": typeset.tables([(remarks, _shares(models))], suffix),
            "scorecard": typeset.tables([(notes, _claims(models))], suffix),
            "methods": typeset.paragraph(methods(models), suffix) + "\n",
        }
        for name, text in texts.items():
            write_atomically(folder / f"{name}{suffix}", text.encode())


def _shares(models: Sequence[ModelSummary]) -> Text:
    measured = [(model.name, one) for model in models for one in model.conditions if one.shares]
    effects = list(dict.fromkeys(effect for _, one in measured for effect in one.shares if effect != "no effect"))
    rows = [
        [
            *map(str, (name, one.task, one.t_entity, one.n, one.verdict.layer)),
            typeset.number(one.accuracy.value),
            *(typeset.estimate(*map(float, one.shares[effect])) if effect in one.shares else "–" for effect in effects),
            typeset.number(float(one.fit[0].value)) if one.fit else "–",
        ]
        for name, one in measured
    ]
    return Text(["Model", "Task", "Target", "n", "ℓ", "Accuracy", *map(str.capitalize, effects), "JSS"], rows)


def _claims(models: Sequence[ModelSummary]) -> Text:
    def cell(judgement: Judgement) -> str:
        outcomes = judgement.outcomes
        if len(outcomes) < 2:
            return judgement.outcome
        return f"{judgement.outcome} ({outcomes.count('holds')}/{len(outcomes)} hold)"

    rows = [[claim.statement, *(cell(model.judgements[key]) for model in models)] for key, claim in CLAIMS.items()]
    return Text(["Claim", *(model.name for model in models)], rows)
