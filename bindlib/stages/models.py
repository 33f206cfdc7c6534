"""From a model's spec to its description and its weights, whether from the hub, a folder or a seed."""

from typing import TYPE_CHECKING, Any

from bindlib.engine.sources import locate
from bindlib.stages.lab import Fetched
from bindlib.stages.random_model import random_config, random_network, random_tokenizer
from bindlib.store.specs import RANDOM, ModelSpec
from bindlib.tasks.tokens import describe_tokenizer

if TYPE_CHECKING:
    from bindlib.engine.model import Model


def describe(spec: ModelSpec) -> Fetched:
    """Downloads the model if need be, and pins its commit. A wrong source fails before torch is imported."""
    shape = spec.source.removeprefix(RANDOM)
    files = None if spec.source.startswith(RANDOM) else locate(spec.source, spec.revision)
    from bindlib.engine.loading import load_outline, outline

    found = load_outline(spec, files) if files else outline(random_config(shape), random_tokenizer())
    tokenization = describe_tokenizer(found.tokenizer, found.context_length)
    commit = files.commit if files else None
    return Fetched(commit, found.n_layers, found.n_heads, tokenization, found.width, found.parameters)


def load(spec: ModelSpec, commit: str | None, device: str, **placement: Any) -> "Model":
    from bindlib.engine.loading import load_weights
    from bindlib.engine.model import examine

    if spec.source.startswith(RANDOM):
        return examine(random_network(spec.source.removeprefix(RANDOM), spec.dtype, device), spec)
    return load_weights(spec, locate(spec.source, spec.revision, commit), device, **placement)
