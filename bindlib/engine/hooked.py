"""Whole forward passes of the model's own code, with hooks. Attention is the family's own eager function."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.attention import by_query_head, require_some_key
from bindlib.engine.interface import MaskRule, attending
from bindlib.engine.limits import require_all_heads
from bindlib.engine.model import Call, Model, StopForward
from bindlib.engine.rows import INPUTS, NONE, OF_HEADS, Record
from bindlib.engine.submodules import Touch, find_submodules
from bindlib.engine.writes import Place
from bindlib.errors import NotApplicable

ALL_HEADS = Record.HEADS, NONE  # hooks at this place run in every block that has heads, before its own
_MASKED = -1e4  # transformers masks with a dtype's lowest number
_QUERIES_AT_ONCE = 512  # so that a long prompt's scores are never all in memory

Hooks = dict[Place, list[Touch]]  # for the site ATTENTION they get the last token's weights
Cut = tuple[range, list[int], list[int]]  # in these layers, none of these queries attends to any of these keys


@dataclass(frozen=True)
class Hooked:
    """A prompt, and what happens to it on its way through the model."""

    ids: np.ndarray
    hooks: Hooks
    cuts: Sequence[Cut] = ()
    ends_early: bool = False  # only its hooks are wanted, and not its logits

    @property
    def depth(self) -> int:
        """How many blocks must run before all of its hooks and cuts have had their turn."""
        hooked = [layer if site == Record.STATES else layer + 1 for site, layer in self.hooks]
        return max([*hooked, *(layers.stop for layers, _, _ in self.cuts)], default=0)

    def touch(self, site: int, layer: int, tensor: Tensor) -> Tensor:
        for hook in (*self.hooks.get((site, NONE), ()), *self.hooks.get((site, layer), ())):
            hook(tensor)
        return tensor

    def is_hooked(self, layer: int, *sites: int) -> bool:
        return any((site, layer) in self.hooks for site in sites)

    def attend(self, layer: int, eager: Any, query: Tensor, key: Tensor, value: Tensor, given: Any) -> Tensor:
        """[token, head, width], from three tensors of [1, head, token, width] and the block's mask."""
        if self.is_hooked(layer, *INPUTS):
            eager = partial(_ungrouped, eager, query.shape[1] // key.shape[1])
            parts = zip(INPUTS, by_query_head([part[0].transpose(0, 1) for part in (query, key, value)]), strict=True)
            query, key, value = (self.touch(site, layer, part).transpose(0, 1)[None] for site, part in parts)
        outputs, patterns, seen = [], [], []
        for some, mask in self._masks(layer, given, query.device):
            output, weights = eager(query[:, :, some].float(), key.float(), value.float(), mask)
            outputs.append(output[0])
            if self.is_hooked(layer, Record.PATTERN):
                patterns.append(weights[0].transpose(0, 1))
                seen.append(mask[0].transpose(0, 1) > _MASKED)
        self.touch(Record.ATTENTION, layer, weights[0, :, -1].T)
        if patterns:
            pattern = self.touch(Record.PATTERN, layer, torch.cat(patterns)) * torch.cat(seen)
            values = value[0].float().repeat_interleave(query.shape[1] // value.shape[1], dim=0)
            outputs = [torch.einsum("qhk,hkw->qhw", pattern, values)]
        return self.touch(Record.HEADS, layer, torch.cat(outputs).to(query.dtype))

    def _masks(self, layer: int, given: Any, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
        length = len(self.ids)
        size = _QUERIES_AT_ONCE if isinstance(given, MaskRule) else length
        for start in range(0, length, size):
            stop = min(start + size, length)
            mask = given.rows(start, stop)[:1, :, :, :length] if isinstance(given, MaskRule) else given
            mask = mask.to(device, torch.float32, copy=True)  # float32: half-precision scores overflow
            for layers, queries, keys in self.cuts:
                for token in (token for token in queries if start <= token < stop and layer in layers):
                    mask[:, :, token - start, keys] = -torch.inf
                    require_some_key(mask[:, :, token - start] > _MASKED, layer)
            yield slice(start, stop), mask


def run_hooked(model: Model, prompts: Sequence[Hooked], modules: Sequence[str]) -> Tensor:
    """[prompt, vocabulary]: each last token's logits, or none if all end early. `modules` are as `Rows` lists them.

    Several prompts are padded at their ends. That takes a model whose masks are rules, and no hook on a submodule.
    """
    attended: list[int] = []
    entered: list[int] = []
    depth = max(prompt.depth if prompt.ends_early else len(model.blocks) for prompt in prompts)
    running, lengths = [0], np.array([len(prompt.ids) for prompt in prompts])
    each, last = np.arange(len(prompts)), lengths - lengths.max() - 1  # counted from the end

    def touch_states(hidden: Tensor) -> Tensor:
        for at, prompt in enumerate(prompts):
            prompt.touch(Record.STATES, running[0], hidden[at, : lengths[at]])
        return hidden

    def enter(layer: int, _: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        running[0], call = layer, Call(args, kwargs)
        call = call.given(touch_states(call.hidden.clone()))
        entered.append(layer)
        if entered == list(range(depth + 1)):
            raise StopForward
        return call.args, call.kwargs

    def leave(_: Any, __: Any, output: Any) -> None:
        running[0] = len(model.blocks)
        touch_states(output if model.extra_outputs is None else output[0])

    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **more: Any) -> Any:
        attended.append(layer := running[0])
        if any(prompt.is_hooked(layer, *OF_HEADS) for prompt in prompts):
            require_all_heads(model, layer, query.shape[1])
        eager, outputs = partial(sys.modules[type(module).__module__].eager_attention_forward, module, **more), []
        for at, prompt in enumerate(prompts):
            own = np.s_[at : at + 1, :, : lengths[at]]
            outputs.append(prompt.attend(layer, eager, query[own], key[own], value[own], attention_mask))
        return torch.nn.utils.rnn.pad_sequence(outputs, batch_first=True), None

    submodules = [
        (site, layer, find_submodules(model, modules[site - Record.SUBMODULE], [layer])[layer])
        for site, layer in prompts[0].hooks
        if site >= Record.SUBMODULE
    ]
    with attending(model.configs, attend), model.lean_masks(), ExitStack() as stack:
        for site, layer, submodule in submodules:
            stack.enter_context(submodule.editing(partial(prompts[0].touch, site, layer)))
        for layer, block in enumerate(model.blocks):
            stack.enter_context(block.register_forward_pre_hook(partial(enter, layer), with_kwargs=True))
        stack.enter_context(model.blocks[-1].register_forward_hook(leave))
        # Not `logits_to_keep`: given that, a model may drop the other tokens before its last blocks.
        if (head := model.network.get_output_embeddings()) is not None:
            stack.enter_context(head.register_forward_pre_hook(lambda _, args: (args[0][each, last][:, None],)))
        padded = np.stack([np.pad(prompt.ids, (0, lengths.max() - len(prompt.ids)), "edge") for prompt in prompts])
        logits = torch.empty(len(prompts), 1, 0)
        with suppress(StopForward):
            logits = model.forward(model.send(padded).long())
    for prompt in prompts:
        _require_attended(model, prompt, attended)
    return logits[each, last.clip(-logits.shape[1])].float().cpu()


def _require_attended(model: Model, prompt: Hooked, attended: list[int]) -> None:
    inside = {layer for site, layer in prompt.hooks if site in (*OF_HEADS, Record.ATTENTION) and layer != NONE}
    inside |= {layer for layers, _, _ in prompt.cuts for layer in layers if layer < len(model.blocks)}
    if ALL_HEADS in prompt.hooks and not attended:
        inside.add(0)
    if missed := [layer for layer in sorted(inside) if attended.count(layer) != 1]:
        raise NotApplicable(
            f"Block {missed[0]} of {model.spec.source} has no attention that can be cut, patched or read: it does not "
            "use transformers' attention interface exactly once. Choose other layers, or leave this model out."
        )


def _ungrouped(eager: Any, size: int, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """A family's attention, given a key and a value for each query head, though it expects one for each group.

    It runs once for the first heads of all groups, once for the second, and so on.
    """
    runs = [eager(query, key[:, at::size], value[:, at::size], mask) for at in range(size)]
    output = torch.stack([output[:, :, at::size] for at, (output, _) in enumerate(runs)], dim=3)
    weights = torch.stack([weights[:, at::size] for at, (_, weights) in enumerate(runs)], dim=2)
    return output.flatten(2, 3), weights.flatten(1, 2)
