"""Try a model on a task: which prompt style it understands, how it writes its answer, and where it retrieves it."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bindlib.analysis.intervals import estimate_in, proportion
from bindlib.analysis.localization import MAJORITY, Localization, find_layer, is_settled
from bindlib.designs.builder import Dataset
from bindlib.running.runner import Runner
from bindlib.store.runs import Run, as_matrix
from bindlib.store.specs import FORMS, Design, Prompting, Style
from bindlib.study.config import GateConfig, ModelConfig
from bindlib.study.preparation import clean_design, promptings
from bindlib.tasks.task import Task, require_enough

_OTHER_FORMS = 0.1  # of the probability; where they hold less, scoring them too would hardly change a number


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

    def passes(self, gate: GateConfig) -> bool:
        return self.accuracy >= gate.min_accuracy and not self.is_unread(gate)

    def is_unread(self, gate: GateConfig) -> bool:
        """Whether the model writes something else than any candidate. `min_accuracy: 0` turns the whole gate off."""
        return self.mass < gate.min_mass and gate.min_accuracy > 0

    @property
    def what_it_writes(self) -> str:
        written = ", ".join(map(repr, self.top_tokens))
        return f"the candidates hold only {self.mass:.2g} of the probability; it mostly writes {written}"


@dataclass(frozen=True)
class Evaluator:
    runner: Runner
    settings: ModelConfig
    gate: GateConfig
    n_groups: int

    def run(self, dataset: Dataset, replicates: int) -> Run:
        return Run(self.runner.spec_of(dataset), self.runner.run(dataset, range(replicates)))

    def prompting(self, task: Task, t_entity: int, style: Style) -> Prompting:
        """With the scored form that holds most probability on one replicate, unless a setting fixes it.

        Where that is not most of the probability, and the other forms hold a part of the rest, all are scored.
        """
        candidates = promptings(self.settings, style)
        datasets = [self._dataset(task, t_entity, prompting) for prompting in candidates]
        if len(usable := [dataset for dataset in datasets if dataset.has_enough_words]) < 2:
            chosen = (usable or [max(datasets, key=lambda dataset: len(dataset.lexicon.token))])[0]
            require_enough(task, chosen.lexicon.pools, chosen.design, chosen.lexicon.dropped)
            return candidates[datasets.index(chosen)]
        tokens, shares = _first_tokens(self.run(replace(usable[0], gives_lead=False), 1))
        mass = dict(zip(FORMS, _mass_by_form(tokens, shares / shares.sum(axis=(1, 2), keepdims=True)), strict=True))
        best = max(usable, key=lambda dataset: mass[dataset.prompting.form])
        at = FORMS.index(best.prompting.form)
        is_split = _mass_by_form(tokens, shares)[at] <= MAJORITY and _mass_beside(at, tokens, shares) >= _OTHER_FORMS
        # After a lead the answer has begun, and so its form is settled.
        return replace(candidates[datasets.index(best)], all_forms=bool(is_split) and not best.lexicon.lead)

    def clean_dataset(self, task: Task, t_entity: int, style: Style) -> Dataset:
        return self._dataset(task, t_entity, self.prompting(task, t_entity, style))

    def clean(self, task: Task, t_entity: int, style: Style) -> Clean:
        dataset = self.clean_dataset(task, t_entity, style)
        prompts = self.run(dataset, self.gate.replicates).prompts
        accuracy = estimate_in(proportion(prompts.with_columns(rows=1), [], "correct", "rows"))
        common = prompts["clean_top_token"].value_counts().sort("count", "clean_top_token", descending=True)
        first = prompts.row(0, named=True)
        return Clean(
            dataset=dataset,
            accuracy=float(accuracy.value),
            interval=[float(accuracy.low), float(accuracy.high)] if np.isfinite(accuracy.error) else None,
            mass=float(prompts["clean_mass"].to_numpy().mean()),
            top_tokens=dataset.tokenization.names(common[:3, 0].to_list()),
            example=first["text"],
            example_answer=first["groups"][first["query_group"]][t_entity - 1],
        )

    def choose_style(self, task: Task) -> tuple[Style, dict[Style, Clean]]:
        """`auto` is `paper` if that passes the gate, else the best. A failure tries them all."""
        styles, asked, last = self.runner.fetched.tokenization.styles, self.settings.prompt, task.asked[-1]
        first = styles[0] if asked == "auto" else asked
        found = {first: self.clean(task, last, first)}
        if not found[first].passes(self.gate):
            found = {style: found.get(style) or self.clean(task, last, style) for style in styles}
        return best_style(found, self.gate) if asked == "auto" else first, found

    def sweep(
        self, task: Task, designs: list[Design], style: Style, replicates: int, near: int | None = None
    ) -> Localization:
        """With the first of the designs for which the task has enough words. `near` is where ℓ is expected."""
        prompting = self.prompting(task, designs[0].t_entity, style)
        for dataset in (self.runner.dataset(task, design, prompting, near) for design in designs):
            if dataset.has_enough_words:
                found = find_layer(self.run(dataset, replicates))
                if is_settled(found.rises):
                    return found
                return find_layer(self.run(dataset.at_every_layer, replicates))
        failure = (
            f"No layer was sought: that takes {designs[-1].n_groups + 1} usable words in each pool of {task.name}."
        )
        return Localization(None, failure, pl.DataFrame(), [])

    def _dataset(self, task: Task, t_entity: int, prompting: Prompting) -> Dataset:
        return self.runner.dataset(task, clean_design(self.gate, self.n_groups, t_entity), prompting)


def best_style(found: dict[Style, Clean], gate: GateConfig) -> Style:
    """The most accurate of those in which the model writes a candidate at all."""
    return max(found, key=lambda style: (not found[style].is_unread(gate), found[style].accuracy))


def _first_tokens(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """[prompt, form, group] of a clean run: each candidate's first token in each form, and its probability."""
    rows, shape = run.patches, (len(run.patches), len(FORMS), -1)
    scored = as_matrix(rows["logits"]).astype(np.float64)
    # The candidates' logits and their share of the vocabulary give the softmax's denominator.
    mass = run.prompts["clean_mass"].to_numpy().astype(np.float64).clip(np.finfo(np.float32).tiny)
    denominator = np.logaddexp.reduce(scored, axis=1) - np.log(mass)
    shares = np.exp(as_matrix(rows["extra_logits"]) - denominator[:, None])
    return as_matrix(rows["extra_ids"]).reshape(shape), shares.reshape(shape)


def _mass_by_form(tokens: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A token with which several candidates begin counts once."""
    is_repeat = np.tril(tokens[..., :, None] == tokens[..., None, :], -1).any(axis=-1)
    return (shares * ~is_repeat).sum(axis=2).mean(axis=0)


def _mass_beside(form: int, tokens: np.ndarray, shares: np.ndarray) -> float:
    """What the other forms add to one, without the tokens that two candidates share."""
    total = 0.0
    for ids, probabilities in zip(tokens, shares, strict=True):
        for token in np.setdiff1d(ids, ids[form]):
            if (ids == token).any(axis=0).sum() == 1:
                total += probabilities[ids == token][0]
    return total / len(tokens)
