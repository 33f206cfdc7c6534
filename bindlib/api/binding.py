"""`localize` and `patch_grid`: the workflow's own steps, in memory and without its gate."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from bindlib.analysis.localization import Localization
from bindlib.api.arguments import require, whole
from bindlib.api.models import LoadedModel, running, within
from bindlib.api.runs import Run
from bindlib.errors import BindlibError
from bindlib.running.endings import Ending, choose_ending
from bindlib.running.evaluator import Evaluator
from bindlib.store import runs
from bindlib.store.specs import Design, Style
from bindlib.study.config import Entry, GateConfig, LocalizationConfig, ModelConfig, Sampling, validate
from bindlib.study.preparation import sweep_designs
from bindlib.tasks.files import load_task
from bindlib.tasks.task import Task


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

    The result has `layer`, the `rises` that chose it, the effects' `shares` by layer, any `failure`, and the `offsets`
    of the tokens to patch, which `patch_grid` then takes for this task, target and n.
    """
    found, design = _design(task, "crossed", n_groups, t_entity, replicates)
    with running(model):
        evaluator, style = _prepare(model, found, design, seed)
        coarse = sweep_designs(design.n_groups, design.t_entity, LocalizationConfig().contexts)
        sweeps = [replace(sweep, layer_step=1, fine=False) for sweep in coarse]  # its result lists every layer
        clean = evaluator.clean_dataset(found, design.t_entity, style)
        _warn_if_unread(evaluator.run(clean, 1), model)
        swept, ending = evaluator.sweep(found, sweeps, style, replicates), Ending(clean.prompting.offsets)
        if swept.layer is not None:
            ending = choose_ending(evaluator, clean, swept.layer, swept, LocalizationConfig(replicates=replicates))
    if ending.warning:
        warnings.warn(f"{model._runner.name} on {found.name}: {ending.warning}", stacklevel=2)
    model._offsets[found, design.t_entity, design.n_groups] = ending.offsets
    return replace(swept, offsets=list(ending.offsets))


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
    width: int = 1,
    offsets: int | Iterable[int] | None = None,
    basis: Any = None,
) -> Run:
    """TargetRebind at one layer, by default at the last target: each cell (i_p, i_l, i_r) width² times a replicate.

    `offsets` are the tokens to patch, counted from the end. By default they are the model's, or those that `localize`
    has found for this task, target and n, or else the last token.
    With a `basis`, [hidden, rank], only the part of the state within its span is patched.
    """
    if not isinstance(layer, Integral):
        raise BindlibError(f"layer is {layer!r}. Give a block's index, such as the one that `localize` finds.")
    found, grid = _design(task, design, n_groups, t_entity, replicates, width)
    given = None if offsets is None else _offsets(offsets)
    with running(model := within(model, basis)):
        evaluator, style = _prepare(model, found, grid, seed)
        prompting = evaluator.prompting(found, grid.t_entity, style)
        if chosen := given or model._offsets.get((found, grid.t_entity, grid.n_groups)):
            prompting = replace(prompting, offsets=chosen)
        run = evaluator.run(evaluator.runner.dataset(found, grid, prompting, int(layer)), replicates)
    _warn_if_unread(run, model)
    return Run(run.spec, run.sources, basis)


def _offsets(given: Any) -> tuple[int, ...] | None:
    """Checked as a model's setting would be."""
    if not isinstance(given, str):
        given = [whole(one, "An item of offsets") for one in (given if isinstance(given, Iterable) else [given])]
    return validate({"source": "any", "offsets": given}, ModelConfig).given_offsets


def _warn_if_unread(run: runs.Run, model: LoadedModel) -> None:
    prompts = run.prompts.drop_nulls("clean_mass")
    if (mass := prompts["clean_mass"].to_numpy().mean()) < GateConfig().min_mass:
        written = model._runner.fetched.tokenization.text([min(prompts["clean_top_token"].mode())])
        warnings.warn(
            f"The candidates hold only {mass:.2g} of the probability, and the model mostly writes {written!r}, so "
            "these are not its answers. Try another `prompt`, or a stem whose very next word is the answer.",
            stacklevel=3,
        )


def _design(
    task: str | Path, kind: Sampling, n_groups: int, t_entity: int | None, replicates: int, width: int = 1
) -> tuple[Task, Design]:
    """The arguments are checked as a config's would be."""
    require(task, str | Path, "task", "a built-in task's name, or the path of a task's file")
    entry = validate({"design": kind, "replicates": whole(replicates, "replicates"), "width": width}, Entry)
    if kind != "crossed" and width != 1:
        raise BindlibError(f"width is {width}, but only the crossed design has one. Leave it out.")
    found = load_task(task)
    target = found.asked[-1] if t_entity is None else whole(t_entity, "t_entity")
    design = Design(kind, whole(n_groups, "n_groups"), target, width=entry.width)
    found.require_fit(design)
    return found, design


def _prepare(model: LoadedModel, task: Task, design: Design, seed: int) -> tuple[Evaluator, Style]:
    """The prompt style is settled on the first task asked."""
    settings = model._settings
    evaluator = Evaluator(replace(model._runner, seed=whole(seed, "seed", 0)), settings, GateConfig(), design.n_groups)
    if not model._style:
        model._style.append(evaluator.choose_style(task)[0] if settings.prompt == "auto" else settings.prompt)
    return evaluator, model._style[0]
