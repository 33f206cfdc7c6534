"""The localize rule: a model's prompt style, and its layer ℓ (§D.2)."""

from dataclasses import asdict

from bindlib.analysis.localization import Localization, find_layer
from bindlib.stages.fetch import open_lab
from bindlib.stages.readout import Examiner
from bindlib.store.files import write_record
from bindlib.store.specs import Style
from bindlib.store.verdicts import Localized
from bindlib.study.config import LocalizationConfig
from bindlib.study.jobs import Subject
from bindlib.study.preparation import sweep_design
from bindlib.tasks.task import Task


def sweep(examiner: Examiner, task: Task, t_entity: int, style: Style, size: LocalizationConfig) -> Localization:
    design = sweep_design(size, examiner.n_groups, t_entity)
    dataset = examiner.lab.dataset(task, design, examiner.prompting(task, t_entity, style))
    return find_layer(examiner.run(dataset, size.replicates), dataset.n_layers)


def localize(subject: Subject) -> None:
    config, settings, task, lab = subject.config, subject.settings, subject.localization_task, open_lab(subject)
    examiner = Examiner(lab, settings, config.gate, config.study.n_groups)
    style, accuracy = examiner.choose_style(task)
    layer, failure = None, None
    if settings.layer != "auto":
        layer = settings.layer
    elif accuracy[style] < config.gate.min_accuracy:
        failure = f"No layer was sought, because the model fails {task.name}, the localization task."
    else:
        found = sweep(examiner, task, len(task.roles), style, config.localization)
        layer, failure = found.layer, found.failure and f"{found.failure} Set `layer` for this model to go on."
    fetched, is_set, runs = lab.fetched, settings.layer != "auto", sorted(lab.folders)
    localized = Localized(fetched.commit, fetched.n_layers, style, accuracy, layer, is_set, failure, runs)
    write_record(subject.localized, asdict(localized))
