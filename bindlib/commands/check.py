"""A short trial of one model on one task: whether a study is worth starting."""

from dataclasses import dataclass
from typing import Any

from bindlib.engine.room import Weights
from bindlib.running.evaluator import Clean, Evaluator, best_style
from bindlib.running.runner import Runner
from bindlib.store.specs import Design, Style
from bindlib.study.config import Config, GateConfig, ModelConfig, validate
from bindlib.study.jobs import model_spec
from bindlib.study.preparation import promptings
from bindlib.study.series import expanded, with_checkpoints
from bindlib.tasks.files import load_task
from bindlib.tasks.task import Task

_REPLICATES = 4  # of one context each, with all of its n questions


@dataclass(frozen=True)
class Checked:
    source: str
    commit: str | None
    task: str
    design: Design
    gate: GateConfig
    error: float | None  # the fast path's largest, in logits; None if it was refused or not asked for
    refusal: str | None  # why the fast path cannot run; nothing else is then measured
    by_style: dict[Style, Clean]
    memory: str | None  # what it needs, in words

    @property
    def best(self) -> Style:
        return best_style(self.by_style, self.gate)

    @property
    def is_worthwhile(self) -> bool:
        return not self.refusal and self.by_style[self.best].passes(self.gate) and not self._is_unread

    @property
    def _is_unread(self) -> bool:
        """Even with the gate turned off."""
        return self.by_style[self.best].mass < self.gate.min_mass

    @property
    def advice(self) -> str:
        if self.refusal:
            return f"Not with this engine. {self.refusal} `--engine reference` measures its accuracy."
        clean, gate = self.by_style[self.best], self.gate
        found = f"its best accuracy is {clean.accuracy:.2f}, with `prompt: {self.best}`"
        is_close = clean.interval and clean.interval[0] < gate.min_accuracy <= clean.interval[1]
        doubt = " So few questions leave it open whether the gate will agree." if is_close else ""
        if self._is_unread:
            return f"Not worth starting: {found}, and {clean.what_it_writes}. The answer must be the very next word."
        if not self.is_worthwhile:
            remedy = "Try a larger model, another target, or fewer groups."
            return f"Not worth starting: {found}, under the gate's {gate.min_accuracy:g}. {remedy}{doubt}"
        if clean.accuracy < gate.warn_accuracy:
            return f"Worth starting, with a warning on its figures: {found}, under {gate.warn_accuracy:g}.{doubt}"
        return f"Worth starting: {found}.{doubt}"


def check(
    config: Config,
    model: str,
    task: str | None = None,
    t_entity: int | None = None,
    n_groups: int | None = None,
    **changes: Any,
) -> Checked:
    """`model` is a name under `models`, or a source. `changes` replace its settings."""
    config = with_checkpoints(config)
    model = expanded(config, [model])[-1]  # of a series, the last checkpoint
    named = config.models[model].model_dump() if model in config.models else {"source": model}
    settings: ModelConfig = validate(named | changes, ModelConfig)
    found = load_task(task or config.localization.task)
    n = config.study.n_groups if n_groups is None else n_groups
    design = Design("crossed", n, found.asked[-1] if t_entity is None else t_entity, contexts=2)
    found.require_fit(design)
    gate = config.gate.model_copy(update={"replicates": _REPLICATES, "contexts": 1})
    evaluator = Evaluator(_open(settings, config), settings, gate, n)

    from bindlib.engine.limits import Inexact

    fetched, error, refusal, by_style = evaluator.runner.fetched, None, None, {}
    try:
        error = _error_of_patches(evaluator, found, design) if settings.engine == "fast" else None
        by_style = {style: evaluator.clean(found, design.t_entity, style) for style in fetched.tokenization.styles}
    except Inexact as inexact:
        error, refusal = None, str(inexact)
    memory = Weights(*fetched.weights).needs(settings.dtype) if fetched.weights else None
    return Checked(settings.source, fetched.commit, found.name, design, gate, error, refusal, by_style, memory)


def _open(settings: ModelConfig, config: Config) -> Runner:
    """Nothing is stored, so a folder needs no digest. The model is found before torch is imported."""
    spec, compute = model_spec(settings, settings.source), config.compute
    compute.use_cache()
    from bindlib.running import models

    fetched = models.describe(spec, settings)
    import torch

    device = "cuda" if torch.cuda.is_available() else "mps" if compute.apple_gpu else "cpu"
    spread = {"device_map": "balanced"} if device == "cuda" and settings.gpus_per_copy > 1 else {}
    model = models.load(spec, fetched.commit, device, settings.stream, **spread)
    return Runner(
        settings.source,
        spec,
        fetched,
        lambda: model,
        seed=config.seed,
        batch_tokens=compute.batch_tokens,
        beyond_context=settings.beyond_context,
    )


def _error_of_patches(evaluator: Evaluator, task: Task, design: Design) -> float:
    """Patch at the middle layer. The executor compares a row with whole passes."""
    from bindlib.engine.executor import Executor

    runner, layer = evaluator.runner, evaluator.runner.fetched.n_layers // 2
    datasets = [runner.dataset(task, design, option, layer) for option in promptings(evaluator.settings, "completion")]
    executor = Executor(runner.load(), runner.batch_tokens)
    executor.run(runner.draw(next((dataset for dataset in datasets if dataset.has_enough_words), datasets[0]), 0))
    return executor.largest_error
