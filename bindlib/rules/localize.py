"""The localize rule: a model's prompt style, and its layer ℓ (§D.2)."""

from dataclasses import asdict

from bindlib.rules.fetch import open_runner
from bindlib.running.evaluator import Evaluator
from bindlib.store.files import write_record
from bindlib.store.verdicts import Localized
from bindlib.study.jobs import StudyModel


def localize(model: StudyModel) -> None:
    config, settings, task, runner = model.config, model.settings, model.localization_task, open_runner(model)
    evaluator = Evaluator(runner, settings, config.gate, config.study.n_groups)
    if settings.prompt == "auto" or settings.layer == "auto":
        style, by_style = evaluator.choose_style(task)
    else:
        style, by_style = settings.prompt, {}
    accuracy: dict[str, float] = {name: clean.accuracy for name, clean in by_style.items()}
    layer, failure = None, None
    if settings.layer != "auto":
        layer = settings.layer
    elif not by_style[style].passes(config.gate):
        failure = f"No layer was sought, because the model fails {task.name}, the localization task."
    else:
        found = evaluator.sweep(task, model.localization.sweeps, style, config.localization.replicates)
        layer, failure = found.layer, found.failure and f"{found.failure} Set `layer` for this model to go on."
    fetched, is_set, runs = runner.fetched, settings.layer != "auto", sorted(runner.folders)
    localized = Localized(fetched.commit, fetched.n_layers, style, accuracy, layer, is_set, failure, runs)
    write_record(model.localized, asdict(localized))
