"""From a model's spec to its description and its weights, whether from the hub, a folder or a seed."""

from typing import Any

from bindlib.engine.loading import Outline, load_outline, load_weights, outline
from bindlib.engine.model import Model, examine
from bindlib.engine.sources import locate
from bindlib.stages.lab import Fetched
from bindlib.stages.random_model import random_config, random_network, random_tokenizer
from bindlib.store.specs import RANDOM, ModelSpec
from bindlib.tasks.tokens import describe_tokenizer


def describe(spec: ModelSpec) -> Fetched:
    """Downloads the model if need be, and pins its commit."""
    if spec.source.startswith(RANDOM):
        return _fetched(outline(random_config(spec.source.removeprefix(RANDOM)), random_tokenizer()), None)
    files = locate(spec.source, spec.revision)
    return _fetched(load_outline(spec, files), files.commit)


def load(spec: ModelSpec, commit: str | None, device: str, **placement: Any) -> Model:
    if spec.source.startswith(RANDOM):
        return examine(random_network(spec.source.removeprefix(RANDOM), spec.dtype, device), spec)
    return load_weights(spec, locate(spec.source, spec.revision, commit), device, **placement)


def _fetched(found: Outline, commit: str | None) -> Fetched:
    return Fetched(commit, found.n_layers, found.n_heads, describe_tokenizer(found.tokenizer, found.context_length))
