"""The localize rule: a model's prompt style, and its layer ℓ (§D.2)."""

from dataclasses import asdict

import polars as pl

from bindlib.analysis.localization import Localization, find_layer
from bindlib.stages.fetch import open_lab
from bindlib.stages.readout import Examiner
from bindlib.store.files import write_record
from bindlib.store.specs import Design, Style
from bindlib.store.verdicts import Localized
from bindlib.study.jobs import Subject
from bindlib.tasks.task import Task


def sweep(examiner: Examiner, task: Task, designs: list[Design], style: Style, replicates: int) -> Localization:
    """With the first of the designs for which the task has enough words."""
    prompting = examiner.prompting(task, designs[0].t_entity, style)
    for dataset in (examiner.lab.dataset(task, design, prompting) for design in designs):
        if dataset.has_enough_words:
            return find_layer(examiner.run(dataset, replicates))
    failure = f"No layer was sought: that takes {designs[-1].n_groups + 1} usable words in each pool of {task.name}."
    return Localization(None, failure, pl.DataFrame(), [])


def localize(subject: Subject) -> None:
    config, settings, task, lab = subject.config, subject.settings, subject.localization_task, open_lab(subject)
    examiner = Examiner(lab, settings, config.gate, config.study.n_groups)
    style, by_style = examiner.choose_style(task)
    accuracy: dict[str, float] = {name: clean.accuracy for name, clean in by_style.items()}
    layer, failure = None, None
    if settings.layer != "auto":
        layer = settings.layer
    elif not by_style[style].passes(config.gate):
        failure = f"No layer was sought, because the model fails {task.name}, the localization task."
    else:
        found = sweep(examiner, task, subject.localization.sweeps, style, config.localization.replicates)
        layer, failure = found.layer, found.failure and f"{found.failure} Set `layer` for this model to go on."
    fetched, is_set, runs = lab.fetched, settings.layer != "auto", sorted(lab.folders)
    localized = Localized(fetched.commit, fetched.n_layers, style, accuracy, layer, is_set, failure, runs)
    write_record(subject.localized, asdict(localized))
