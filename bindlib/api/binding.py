"""The Python calls: the workflow's own steps, in memory and without its gate."""

import warnings
from dataclasses import dataclass, field, replace
from numbers import Integral
from operator import index
from pathlib import Path
from typing import Any

import torch

from bindlib.analysis.localization import Localization
from bindlib.errors import BindlibError
from bindlib.running import models
from bindlib.running.evaluator import Evaluator
from bindlib.running.runner import Runner
from bindlib.store.runs import Run
from bindlib.store.specs import Design, Style
from bindlib.study.config import Entry, GateConfig, LocalizationConfig, ModelConfig, Sampling, validate
from bindlib.study.jobs import model_spec
from bindlib.study.origins import origin_of
from bindlib.study.preparation import sweep_designs
from bindlib.tasks.files import load_task
from bindlib.tasks.task import Task


@dataclass(frozen=True, repr=False)
class LoadedModel:
    """What `load_model` returns. Pass it on to `localize` and `patch_grid`."""

    _runner: Runner
    _settings: ModelConfig
    _style: list[Style] = field(default_factory=list)  # once chosen, it holds for every task and target

    def __repr__(self) -> str:
        return f"LoadedModel({self._settings.source!r})"


def load_model(
    source: str | Path,
    prompt: str = "auto",
    *,
    device: str | None = None,
    batch_tokens: int | None = None,
    **settings: Any,
) -> LoadedModel:
    """Load a decoder by its hub name or folder.

    `settings` are a model's keys in the config, such as `revision`, `dtype`, `engine` and `options`.
    `device` is "cuda" if there is one, else "cpu"; "auto" spreads the model over all GPUs.
    """
    config: ModelConfig = validate({"source": str(source), "prompt": prompt, **settings}, ModelConfig)
    spec = model_spec(config, origin_of(config.source))
    fetched = models.describe(spec, config)
    if prompt == "auto" and fetched.tokenization.chat_fault:
        warnings.warn(f"{source} gets no chat style, since {fetched.tokenization.chat_fault}", stacklevel=2)
    model = models.load(spec, fetched.commit, device or ("cuda" if torch.cuda.is_available() else "cpu"))
    runner = Runner(
        config.source,
        spec,
        fetched,
        lambda: model,
        batch_tokens=batch_tokens,
        beyond_context=config.beyond_context,
    )
    return LoadedModel(runner, config)


def localize(
    model: LoadedModel,
    task: str | Path = "boxes",
    *,
    n_groups: int = 10,
    t_entity: int | None = None,
    replicates: int = 4,
    seed: int = 0,
) -> Localization:
    """Find ℓ from a sweep over all layers, by default at the last target.

    The result has `layer`, the `rises` that chose it, the effects' `shares` by layer, and any `failure`.
    """
    found = load_task(task)
    design = _design(found, "crossed", n_groups, t_entity, replicates)
    evaluator, style = _prepare(model, found, design, seed)
    sweeps = sweep_designs(design.n_groups, design.t_entity, LocalizationConfig().contexts)
    _warn_if_unread(evaluator.run(evaluator.clean_dataset(found, design.t_entity, style), 1), model)
    return evaluator.sweep(found, sweeps, style, replicates)


def patch_grid(
    model: LoadedModel,
    task: str | Path = "boxes",
    *,
    layer: int,
    n_groups: int = 10,
    t_entity: int | None = None,
    replicates: int = 6,
    seed: int = 0,
    design: Sampling = "crossed",
) -> Run:
    """TargetRebind at one layer: every cell (i_p, i_l, i_r) once per replicate, by default at the last target."""
    if not isinstance(layer, Integral):
        raise BindlibError(f"layer is {layer!r}. Give a block's index, such as the one that `localize` finds.")
    found = load_task(task)
    grid = _design(found, design, n_groups, t_entity, replicates)
    evaluator, style = _prepare(model, found, grid, seed)
    prompting = evaluator.prompting(found, grid.t_entity, style)
    run = evaluator.run(evaluator.runner.dataset(found, grid, prompting, int(layer)), replicates)
    _warn_if_unread(run, model)
    return run


def _warn_if_unread(run: Run, model: LoadedModel) -> None:
    prompts = next(run.replicates())[0].drop_nulls("clean_mass")
    if (mass := prompts["clean_mass"].to_numpy().mean()) < GateConfig().min_mass:
        written = model._runner.fetched.tokenization.backend.decode([min(prompts["clean_top_token"].mode())], False)
        warnings.warn(
            f"The candidates hold only {mass:.2g} of the probability, and the model mostly writes {written!r}, so "
            "these are not its answers. Try another `prompt`, or a stem whose very next word is the answer.",
            stacklevel=3,
        )


def _design(task: Task, kind: Sampling, n_groups: int, t_entity: int | None, replicates: int) -> Design:
    """The arguments are checked as a config's would be."""
    design = Design(kind, index(n_groups), task.asked[-1] if t_entity is None else index(t_entity))
    task.require_fit(design)
    validate({"design": kind, "replicates": replicates}, Entry)
    return design


def _prepare(model: LoadedModel, task: Task, design: Design, seed: int) -> tuple[Evaluator, Style]:
    """The prompt style is settled on the first task asked."""
    if seed < 0:
        raise BindlibError(f"seed is {seed}. Choose 0 or more.")
    settings = model._settings
    evaluator = Evaluator(replace(model._runner, seed=index(seed)), settings, GateConfig(), design.n_groups)
    if not model._style:
        model._style.append(evaluator.choose_style(task)[0] if settings.prompt == "auto" else settings.prompt)
    return evaluator, model._style[0]
