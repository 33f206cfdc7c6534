"""Clean runs: which prompt style a model understands, how it writes its answer, and how often it is right."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bindlib.analysis.intervals import estimate_in, proportion
from bindlib.designs.draft import Dataset
from bindlib.stages.datasets import promptings
from bindlib.stages.lab import Lab
from bindlib.store.runs import Run, as_matrix, softmax
from bindlib.store.specs import FORMS, Form, Prompting, Style
from bindlib.study.config import GateConfig, ModelConfig
from bindlib.study.preparation import clean_design
from bindlib.tasks.task import Task, require_enough


@dataclass(frozen=True)
class Clean:
    """What a model does with a task at one target, unpatched."""

    dataset: Dataset
    accuracy: float
    interval: list[float] | None
    mass: float
    top_tokens: list[str]
    example: str
    example_answer: str


@dataclass(frozen=True)
class Examiner:
    lab: Lab
    settings: ModelConfig
    gate: GateConfig
    n_groups: int

    def run(self, dataset: Dataset, replicates: int) -> Run:
        return Run(self.lab.spec_of(dataset), self.lab.run(dataset, range(replicates)))

    def prompting(self, task: Task, t_entity: int, style: Style) -> Prompting:
        """With the scored form that holds most probability on one replicate, unless a setting fixes it."""
        candidates = promptings(self.settings, style)
        datasets = [self._dataset(task, t_entity, prompting) for prompting in candidates]
        if len(usable := [dataset for dataset in datasets if dataset.has_enough_words]) < 2:
            chosen = (usable or datasets)[0]
            require_enough(task, chosen.lexicon.pools, chosen.design)
            return candidates[datasets.index(chosen)]
        mass = _mass_by_form(self.run(usable[0], 1).patches)
        return candidates[datasets.index(max(usable, key=lambda dataset: mass[dataset.prompting.form]))]

    def clean(self, task: Task, t_entity: int, style: Style) -> Clean:
        dataset = self._dataset(task, t_entity, self.prompting(task, t_entity, style))
        prompts = self.run(dataset, self.gate.replicates).prompts
        accuracy = estimate_in(proportion(prompts.with_columns(rows=1), [], "correct", "rows"))
        common = prompts["clean_top_token"].value_counts().sort("count", "clean_top_token", descending=True)
        first = prompts.row(0, named=True)
        return Clean(
            dataset=dataset,
            accuracy=float(accuracy.value),
            interval=[float(accuracy.low), float(accuracy.high)] if np.isfinite(accuracy.error) else None,
            mass=float(prompts["clean_mass"].to_numpy().mean()),
            top_tokens=[dataset.tokenization.backend.decode([token], False) for token in common[:3, 0]],
            example=first["text"],
            example_answer=first["groups"][first["query_group"]][t_entity - 1],
        )

    def choose_style(self, task: Task) -> tuple[Style, dict[str, float]]:
        """`auto` is `paper` if that passes the gate, else the most accurate. A failure tries them all."""
        styles, asked = self.lab.fetched.tokenization.styles, self.settings.prompt
        first = styles[0] if asked == "auto" else asked
        accuracy = {first: self.clean(task, len(task.roles), first).accuracy}
        if accuracy[first] >= self.gate.min_accuracy:
            return first, {first: accuracy[first]}
        accuracy |= {style: self.clean(task, len(task.roles), style).accuracy for style in styles if style != first}
        best = max(accuracy, key=accuracy.__getitem__) if asked == "auto" else first
        return best, {style: accuracy[style] for style in styles}

    def _dataset(self, task: Task, t_entity: int, prompting: Prompting) -> Dataset:
        return self.lab.dataset(task, clean_design(self.gate, self.n_groups, t_entity), prompting)


def _mass_by_form(rows: pl.DataFrame) -> dict[Form, float]:
    """Each form's mean share of the probability that all the forms hold together."""
    shares = softmax(as_matrix(rows["extra_logits"])).reshape(len(rows), len(FORMS), -1)
    by_form = as_matrix(rows["extra_ids"]).reshape(shares.shape)
    is_repeat = np.tril(by_form[..., :, None] == by_form[..., None, :], -1).any(axis=-1)
    return dict(zip(FORMS, (shares * ~is_repeat).sum(axis=2).mean(axis=0), strict=True))
