"""A model that lists `revisions` or `folders` stands for a series of checkpoints, each a model of its own."""

import re
from collections.abc import Iterable
from pathlib import Path

from bindlib.errors import BindlibError
from bindlib.study.config import Config, ModelConfig


def checkpoints(name: str, model: ModelConfig) -> dict[str, tuple[str, ModelConfig]]:
    """Each one's label and settings, by its name as a model. Empty unless the model is a series."""
    labels = [Path(folder).name for folder in model.folders] or model.revisions
    changes = [{"source": folder} for folder in model.folders] or [{"revision": label} for label in labels]
    names = [f"{name}+" + re.sub(r"[^\w.+-]+", "-", label) for label in labels]
    if repeated := [label for label, safe in zip(labels, names, strict=True) if names.count(safe) > 1]:
        raise BindlibError(f"`models.{name}` lists two checkpoints named {repeated[0]!r}. Give each its own name.")
    return {
        safe: (label, model.model_copy(update={"revisions": [], "folders": [], **change}))
        for safe, label, change in zip(names, labels, changes, strict=True)
    }


def with_checkpoints(config: Config) -> Config:
    models = dict(config.models)
    for name, model in config.models.items():
        for own, (_, settings) in checkpoints(name, model).items():
            if models.setdefault(own, settings) != settings:
                raise BindlibError(f"`models.{own}` has the name of a checkpoint of {name}. Rename it.")
    return config.model_copy(update={"models": models})


def expanded(config: Config, names: Iterable[str]) -> list[str]:
    """The names, with that of a series replaced by its checkpoints'."""
    listed = ((name, name in config.models and checkpoints(name, config.models[name])) for name in names)
    return list(dict.fromkeys(own for name, series in listed for own in series or [name]))


def place_of(config: Config, name: str) -> tuple[str, str] | None:
    """A checkpoint's series, and its label there."""
    listed = ((series, checkpoints(series, model)) for series, model in config.models.items())
    return next(((series, own[name][0]) for series, own in listed if name in own), None)
