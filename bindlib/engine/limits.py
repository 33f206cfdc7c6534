"""What the fast path assumes of a model, tested on the model itself before any row runs."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from bindlib.engine.attention import Scoring
from bindlib.engine.failures import FAILURES, cause_of
from bindlib.engine.interface import MaskRule, attending
from bindlib.engine.memory import is_out_of_memory, retrying
from bindlib.engine.model import Model, StopForward
from bindlib.engine.products import OnceIfAlike
from bindlib.errors import BindlibError, NotApplicable

# Eager attention takes no notice of these. A sliding window, for one, reaches it through the mask.
_IDLE_ARGUMENTS = {"dropout", "sliding_window", "is_causal", "position_ids", "cache_position", "return_dict"}


class Inexact(BindlibError):
    """The fast path cannot be trusted with this model."""

    def __init__(self, model: Model, reason: str) -> None:
        super().__init__(
            f"The fast engine cannot run {model.spec.source} exactly: {reason}. Set `engine: reference` for "
            "this model, which is exact and hundreds of times slower."
        )


def scoring_of(model: Model, query: Tensor, mask: Any, arguments: dict[str, Any]) -> Scoring:
    """Read the arguments of an attention call, and refuse any that would be ignored."""
    given = {name: value for name, value in arguments.items() if value is not None and value is not False}
    scoring = Scoring(
        given.pop("scaling", query.shape[-1] ** -0.5), given.pop("softcap", None), given.pop("s_aux", None)
    )
    if unknown := given.keys() - _IDLE_ARGUMENTS:
        raise Inexact(model, f"its attention takes the argument {min(unknown)!r}")
    if not isinstance(mask, MaskRule) or mask.arguments.get("use_vmap"):
        raise Inexact(model, "it builds an attention mask of its own")
    return scoring


def require_all_heads(model: Model, layer: int, count: int) -> None:
    """Designs number the heads from the config."""
    if count != (listed := getattr(model.network.config.get_text_config(), "num_attention_heads", None)):
        raise NotApplicable(
            f"Block {layer} of {model.spec.source} has {count} heads, and not its config's {listed}, so they cannot be "
            "patched by number. Choose other layers, or patch the attention module's output."
        )


def is_separable(model: Model) -> bool:
    if model.findings.is_separable is None:
        try:
            retrying(model.spec, lambda: _require_separable(model))
            model.findings.is_separable = True
        except Inexact:
            model.findings.is_separable = False
    return model.findings.is_separable


def _require_separable(model: Model) -> None:
    """Tokens must meet only in attention, once per block.

    With attention silenced, a NaN in one token reaches no other, unless a block is recurrent or
    convolutional. Unlike a comparison of logits, that test is as sharp in half precision.
    """
    inputs: list[Tensor] = []

    def silent(_: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **arguments: Any) -> Any:
        scoring_of(model, query, attention_mask, arguments)
        inputs.append(torch.cat([part[0, :, 1:].flatten() for part in (query, key, value)]))
        return value.new_zeros(1, query.shape[2], query.shape[1], value.shape[3]), None

    tokens = torch.arange(4, device=model.device)
    try:
        with attending(model.configs, silent):
            hidden, calls = model.calls(tokens, tokens)
            hidden[0] = torch.nan
            for layer, call in enumerate(calls):
                inputs.clear()
                output = model.run_block(layer, call, hidden.clone())
                if len(inputs) != 1:
                    raise Inexact(model, f"block {layer} calls the attention function {len(inputs)} times")
                if output[1:].isnan().any() or inputs[0].isnan().any():
                    raise Inexact(model, f"block {layer} mixes tokens outside attention")
    except FAILURES as error:
        if is_out_of_memory(error):
            raise
        raise Inexact(model, f"its blocks cannot run on their own ({cause_of(error)})") from error


def largest_exact_batch(model: Model, batch_tokens: int, longest: int) -> int:
    """`batch_tokens`, or fewer if from some place in a batch on a token is treated otherwise.

    A model that does so takes the place for the position, so no prompt may reach it either.
    """
    size = max(batch_tokens, longest)
    if not any(tried >= size for tried in model.findings.alike):
        model.findings.alike[size] = _places_alike(model, size)
    if (alike := model.findings.alike[max(model.findings.alike)]) < longest:
        raise Inexact(model, f"past {alike} tokens its attention depends on a token's place in the batch")
    return min(batch_tokens, alike)


def _places_alike(model: Model, size: int) -> int:
    """Fill a batch with one token at one position. Every place must give each block's attention the same."""
    tolerance = max(1e-4, 2 * torch.finfo(getattr(torch, model.spec.dtype)).eps)
    differs = torch.zeros(size + 1, dtype=torch.bool, device=model.device)
    differs[-1] = True

    def watch(_: Any, query: Tensor, key: Tensor, value: Tensor, *__: Any, **___: Any) -> Any:
        for part in (query[0], key[0], value[0]):  # [head, token, width]
            distance = torch.linalg.vector_norm(part - part[:, :1], dim=(0, 2), dtype=torch.float32)
            differs[:-1] |= (distance > tolerance * part[:, 0].float().norm()).to(model.device)
        raise StopForward

    threes = torch.full((size,), 3, device=model.device)
    hidden, calls = model.calls(threes, threes)
    for layer, call in enumerate(calls):
        with attending(model.configs, watch), OnceIfAlike(), suppress(StopForward):
            model.run_block(layer, call, hidden)
    return int(differs.nonzero()[0])


def require_fixed_frequencies(model: Model, longest: int) -> None:
    """Past a length, some rotary embeddings depend on the longest position that they are shown."""
    config = model.network.config.get_text_config()
    given = getattr(config, "rope_parameters", None) or {}
    for rope in [given, *(item for item in given.values() if isinstance(item, dict))]:
        kind = rope.get("rope_type", "")
        if kind == "longrope" or "dynamic" in kind:
            limit = rope["original_max_position_embeddings"] if kind == "longrope" else config.max_position_embeddings
            if longest > limit:
                raise Inexact(model, f"past {limit} tokens its rotary frequencies depend on the prompt's length")
