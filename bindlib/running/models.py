"""From a model's spec to its description and its weights, whether from the hub, a folder or a seed."""

from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from bindlib.designs.subject import Fetched
from bindlib.engine.failures import explaining
from bindlib.engine.room import must_stream
from bindlib.engine.sources import locate
from bindlib.errors import BindlibError
from bindlib.running.random_model import random_config, random_network, random_tokenizer
from bindlib.store.specs import MIN_GROUPS, RANDOM, ModelSpec, Streaming
from bindlib.tasks.tokens import Tokenization, describe_tokenizer

if TYPE_CHECKING:
    from bindlib.engine.loading import Outline
    from bindlib.engine.model import Model
    from bindlib.study.config import ModelConfig


def describe(spec: ModelSpec, settings: "ModelConfig | None" = None, commit: str | None = None) -> Fetched:
    """Downloads the model if need be, at `commit` if one is pinned. A wrong source fails before torch is imported."""
    shape = spec.source.removeprefix(RANDOM)
    files = None if spec.source.startswith(RANDOM) else locate(spec.source, spec.revision, commit)
    from bindlib.engine.loading import load_outline, outline

    found = load_outline(spec, files) if files else outline(random_config(shape), random_tokenizer())
    return described(spec, found, settings, files.commit if files else None)


def described(spec: ModelSpec, found: "Outline", settings: "ModelConfig | None", commit: str | None = None) -> Fetched:
    with explaining(spec, "has a tokenizer that cannot be used"):
        chat = (settings.system, settings.template_arguments) if settings else ()
        tokenization = describe_tokenizer(found.tokenizer, found.context_length, *chat)
        _require_matching(spec, tokenization, found.vocabulary)
    sizes = found.n_layers, found.n_heads, tokenization, found.width, found.parameters
    return Fetched(commit, *sizes, found.untied, astuple(found.weights) if found.weights else None)


def _require_matching(spec: ModelSpec, tokenization: Tokenization, vocabulary: int | None) -> None:
    """A token that was added may lack an embedding, as long as no prompt holds it."""
    ordinary = set(tokenization.backend.get_vocab(with_added_tokens=False).values())
    if len(set(tokenization.backend.get_vocab().values()) - set(tokenization.reserved)) < 2 * MIN_GROUPS:
        raise BindlibError(
            f"The model {spec.source} has no tokenizer, or an empty one: save its base model's tokenizer beside it."
        )
    framing = (token for part in tokenization.pieces(tokenization.chat or []) for token in part)
    highest = max([*ordinary - set(tokenization.reserved), *tokenization.opening, *framing], default=0)
    if vocabulary and highest >= vocabulary:
        raise BindlibError(
            f"The tokenizer of {spec.source} gives the token {highest}, but the model has only {vocabulary}: save the "
            "tokenizer that it was trained with beside it."
        )


def load(spec: ModelSpec, commit: str | None, device: str, stream: Streaming = "auto", **placement: Any) -> "Model":
    import torch

    from bindlib.engine.loading import load_weights, require_driver, skeleton_of, weights_of
    from bindlib.engine.model import blocks_of, examine
    from bindlib.engine.streaming import stream_to

    require_driver(device)
    if not spec.source.startswith(RANDOM):
        return load_weights(spec, locate(spec.source, spec.revision, commit), device, stream, **placement)
    shape = spec.source.removeprefix(RANDOM)
    is_streamed = must_stream(spec, weights_of(skeleton_of(random_config(shape))), device, stream, can_map=False)
    with explaining(spec):
        network = random_network(shape, spec.dtype, "cpu" if is_streamed else device)
        if is_streamed:
            stream_to(network, blocks_of(network), torch.device(device))
        return examine(network, spec)
