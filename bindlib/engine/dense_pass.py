"""Whole prompts through the model, sharing nothing, so that each can have a gradient of its own.

Both passes take [prompt, position] tokens and return the last block's output, [node, width], where a node is
prompt * length + position. At each of some places they show the states to a function, which may change them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from bindlib.engine.attention import attend, by_query_head, mixed, weights
from bindlib.engine.hooked import Hooked, Hooks, run_hooked
from bindlib.engine.interface import MaskRule, attending
from bindlib.engine.limits import require_all_heads, scoring_of
from bindlib.engine.model import Call, Model
from bindlib.engine.products import fast_products
from bindlib.engine.rows import INPUTS, OF_HEADS, Record
from bindlib.engine.submodules import find_submodules
from bindlib.engine.writes import Place

Touch = Callable[[Place, int, Tensor], None]  # is given a place, the first of some nodes, and their states there
Pass = Callable[[Model, np.ndarray, Collection[Place], Sequence[str], Touch], Tensor]


def whole_passes(
    model: Model, tokens: np.ndarray, places: Collection[Place], modules: Sequence[str], touch: Touch
) -> Tensor:
    """The plain twin: one prompt at a time, with hooks."""
    outputs: list[Tensor] = []
    for at, ids in enumerate(tokens):
        hooks: Hooks = {place: [partial(touch, place, at * len(ids))] for place in places}
        run_hooked(model, [Hooked(ids, hooks | {(Record.STATES, len(model.blocks)): [outputs.append]})], modules)
    return torch.cat(outputs).to(model.device)


def packed_passes(
    batch_tokens: int, model: Model, tokens: np.ndarray, places: Collection[Place], modules: Sequence[str], touch: Touch
) -> Tensor:
    outputs, length, together = [], tokens.shape[1], batch_tokens // tokens.shape[1]
    for first in range(0, len(tokens), together):
        ids = tokens[first : first + together]
        hidden, calls = model.calls(model.send(ids.ravel()).long(), model.send(np.tile(np.arange(length), len(ids))))
        hidden = hidden.detach()
        for layer, call in enumerate(calls):
            touches = {site: partial(touch, (site, at), first * length) for site, at in places if at == layer}
            run = partial(_run_block, model, layer, call, length, modules, touches)
            if any(weight.is_meta for weight in model.blocks[layer].parameters()):
                # A graph would hold every offloaded weight on the device, so such a block runs again for its gradient.
                with set_checkpoint_early_stop(False):
                    hidden = checkpoint(run, hidden, use_reentrant=False)
            else:
                hidden = run(hidden)
        outputs.append(hidden)
    return torch.cat(outputs)


def _run_block(
    model: Model,
    layer: int,
    call: Call,
    length: int,
    modules: Sequence[str],
    touches: Mapping[int, Callable[[Tensor], None]],
    hidden: Tensor,
) -> Tensor:
    def touched(site: int, states: Tensor) -> Tensor:
        if site in touches:
            touches[site](states := states.clone())  # the gradient may need them as they were
        return states

    def attention(_: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: MaskRule, **arguments: Any) -> Any:
        scoring, position = (
            scoring_of(model, query, attention_mask, arguments),
            torch.arange(length, device=query.device),
        )
        parts = [part[0].transpose(0, 1) for part in (query, key, value)]
        if touches.keys() & OF_HEADS:
            require_all_heads(model, layer, query.shape[1])
        if touches.keys() & INPUTS:
            parts = list(map(touched, INPUTS, by_query_head(parts)))
        query, key, value = (part.unflatten(0, (-1, length)) for part in parts)
        mask = attention_mask.allows(position[None, :, None], position[None, None])
        if Record.PATTERN in touches:
            pattern = touched(Record.PATTERN, weights(query, key, mask, scoring).transpose(1, 2).flatten(0, 1))
            output = mixed(pattern.unflatten(0, (-1, length)).transpose(1, 2) * mask[:, None], value)
        else:
            output = attend(query, key, value, mask, scoring)
        return touched(Record.HEADS, output.flatten(0, 1))[None], None

    with attending(model.configs, attention), fast_products(model.device), ExitStack() as hooks:
        for site in (site for site in touches if site >= Record.SUBMODULE):
            submodule = find_submodules(model, modules[site - Record.SUBMODULE], [layer])[layer]
            hooks.enter_context(submodule.editing(touches[site]))
        return model.run_block(layer, call, touched(Record.STATES, hidden)).to(model.device)
