"""The plain twin of the fast executor: whole forward passes with hooks, one row at a time.

Attention is the family's own eager function. The fast path is checked against this in every job.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.arithmetic import exact_arithmetic
from bindlib.engine.attention import by_query_head, require_some_key
from bindlib.engine.failures import NotFinite
from bindlib.engine.interface import MaskRule, attending
from bindlib.engine.limits import require_all_heads
from bindlib.engine.memory import retrying
from bindlib.engine.model import Call, Model
from bindlib.engine.parsing import parse
from bindlib.engine.rows import INPUTS, NONE, OF_HEADS, Readings, Record, Rows, blank_readings
from bindlib.engine.submodules import Touch, find_submodules
from bindlib.engine.writes import Place
from bindlib.errors import NotApplicable
from bindlib.store.schemas import Replicate

_MASKED = -1e4  # transformers masks with a dtype's lowest number
_QUERIES_AT_ONCE = 512  # so that a long prompt's scores are never all in memory
_ALL_HEADS = Record.HEADS, NONE  # hooks at this place run in every block that has heads, before its own


Hooks = dict[Place, list[Touch]]  # for the site ATTENTION they get the last token's weights


def run_reference(model: Model, tokens: np.ndarray, rows: Rows) -> Readings:
    readings = blank_readings(rows)
    # One row of each kind goes first, so that a kind which the model cannot do fails at once.
    kinds = np.c_[rows.site, rows.layer, rows.record, rows.read_layer, rows.cut_from, rows.cut_to]
    for row in dict.fromkeys([*np.unique(kinds, axis=0, return_index=True)[1].tolist(), *range(len(rows))]):
        _run_row(model, tokens, rows[np.array([row])], readings, row)
    return readings


@torch.inference_mode()
def continuations(model: Model, one: Replicate, steps: int) -> tuple[Tensor, list[int]]:
    """Of one row: the whole vocabulary's logits, and the tokens that greedy decoding then writes."""
    tokens, row = parse(*one, np.zeros(1, bool), len(model.blocks), model.basis)
    tokens, logits = np.pad(tokens, ((0, 0), (0, steps)), constant_values=NONE), []
    ends = np.ravel(getattr(model.network.generation_config, "eos_token_id", NONE)).tolist()
    for step in range(steps):
        logits.append(_run_row(model, tokens, row, blank_readings(row), 0))
        if not logits[-1].max().isfinite():  # a NaN would be taken for the likeliest token; -inf only rules one out
            raise NotFinite(model.spec)
        tokens[row.prompt, row.last + 1 + step] = token = int(logits[-1].argmax())
        if token in ends:
            break
    return logits[0], _given(tokens[row.prompt[0], row.last[0] + 1 :])


def _run_row(model: Model, tokens: np.ndarray, one: Rows, into: Readings, row: int) -> Tensor:
    with exact_arithmetic(model.device):
        return retrying(model.spec, partial(_patch_and_read, model, tokens, one, into, row))


def _patch_and_read(model: Model, tokens: np.ndarray, one: Rows, into: Readings, row: int) -> Tensor:
    edits = {at: one.operations[number] for at, number in enumerate(one.operation[0]) if number != NONE}
    receivers, taken = np.flatnonzero(one.receivers[0]).tolist(), dict[int, Tensor]()
    senders, original = [at for at in edits if at not in receivers], tokens[one.prompt[0]]

    def take(at: int, states: Tensor) -> None:
        taken[at] = states[_given((one.positions if at in receivers else one.source_positions)[0, at])]

    def write(at: int, states: Tensor) -> None:
        places = torch.tensor(_given(one.positions[0, at]))
        edits[at].apply(states, places, np.arange(len(places)), taken.get(at))

    def record(states: Tensor) -> None:
        values = states[_given(one.read_positions)].flatten(1).float().cpu().numpy()
        into.values[row] = values.T if one.record[0] == Record.ATTENTION else values

    def hooked(hooks: Hooks, action: Callable[[int, Tensor], None], some: list[int]) -> Hooks:
        for at in some:
            hooks.setdefault((edits[at].site, int(one.layer[0, at])), []).append(partial(action, at))
        return hooks

    def run(ids: np.ndarray, hooks: Hooks, cutting: Rows | None = None) -> Tensor:
        with model.unrounded(model.send(_given(one.scored))):
            return whole_pass(model, ids, hooks, one.modules, cutting)

    if copying := [at for at in senders if edits[at].vectors is None]:
        run(tokens[one.source[0]], hooked({}, take, copying))
    hooks = hooked({}, write, senders)
    if receivers:
        outputs: list[Tensor] = []
        run(original, {_ALL_HEADS: [outputs.append]})
        hooks[_ALL_HEADS] = [lambda heads: heads.copy_(outputs.pop(0))]
        if one.layer[0, receivers[0]] < len(model.blocks):  # otherwise that run's logits are the row's
            run(original, hooked(hooks, take, receivers))
            hooks = hooked({}, write, receivers)
    if one.record[0] != Record.LOGITS:
        hooks.setdefault((int(one.record[0]), int(one.read_layer[0])), []).append(record)
    logits = run(original, hooks, one)
    if one.record[0] == Record.LOGITS:
        scores = logits.log_softmax(0) if one.normalized[0] else logits
        into.logits[row, one.scored[0] != NONE] = scores[_given(one.scored)].numpy()
        if one.diagnose[0]:
            into.mass[row] = logits.softmax(0)[_given(one.candidates)].sum()
            into.top_token[row] = logits.argmax()
        if one.diverges[0]:
            clean = [run(tokens[prompt], {}) for prompt in _given(np.r_[one.prompt, one.source])]
            into.values[row] = divergence(torch.stack(clean), logits).numpy()
    return logits


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """KL(first ‖ second) in nats, from logits on the last axis. A token that the first rules out adds nothing."""
    first, second = first.log_softmax(-1), second.log_softmax(-1)
    return (first.exp() * (first - second).masked_fill(first.isneginf(), 0)).sum(-1)


def _given(padded: np.ndarray) -> list[int]:
    return padded[padded != NONE].tolist()


def whole_pass(model: Model, ids: np.ndarray, hooks: Hooks, modules: Sequence[str], one: Rows | None = None) -> Tensor:
    """The last token's logits, with some hooks and the cuts of one row. `modules` are as `Rows` lists them."""
    attended: list[int] = []
    running = [0]
    cuts = (
        []
        if one is None
        else [
            (range(one.cut_from[0, at], one.cut_to[0, at]), _given(one.cut_queries[0, at]), _given(one.cut_keys[0, at]))
            for at in np.flatnonzero(one.cuts[0])
        ]
    )

    def is_hooked(*sites: int) -> bool:
        return any((site, running[0]) in hooks for site in sites)

    def apply(site: int, tensor: Tensor) -> Tensor:
        for touch in (*hooks.get((site, NONE), ()), *hooks.get((site, running[0]), ())):
            touch(tensor)
        return tensor

    def enter(layer: int, _: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        running[0], call = layer, Call(args, kwargs)
        call = call.given(apply(Record.STATES, call.hidden[0].clone())[None])
        return call.args, call.kwargs

    def leave(_: Any, __: Any, output: Any) -> None:
        running[0] = len(model.blocks)
        apply(Record.STATES, (output if model.extra_outputs is None else output[0])[0])

    def masks(given: Any, length: int, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
        size = _QUERIES_AT_ONCE if isinstance(given, MaskRule) else length
        for start in range(0, length, size):
            stop = min(start + size, length)
            mask = given.rows(start, stop) if isinstance(given, MaskRule) else given
            mask = mask.to(device, torch.float32, copy=True)  # float32: half-precision scores overflow
            for layers, queries, keys in cuts:
                for token in (token for token in queries if start <= token < stop and running[0] in layers):
                    mask[:, :, token - start, keys] = -torch.inf
                    require_some_key(mask[:, :, token - start] > _MASKED, running[0])
            yield slice(start, stop), mask

    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **more: Any) -> Any:
        attended.append(running[0])
        if is_hooked(*OF_HEADS):
            require_all_heads(model, running[0], query.shape[1])
        eager = partial(sys.modules[type(module).__module__].eager_attention_forward, module, **more)
        if is_hooked(*INPUTS):
            eager = partial(_ungrouped, eager, query.shape[1] // key.shape[1])
            parts = by_query_head([part[0].transpose(0, 1) for part in (query, key, value)])
            query, key, value = (apply(*one).transpose(0, 1)[None] for one in zip(INPUTS, parts, strict=True))
        outputs, patterns, seen = [], [], []
        for some, mask in masks(attention_mask, query.shape[2], query.device):
            output, weights = eager(query[:, :, some].float(), key.float(), value.float(), mask)
            outputs.append(output[0])
            if is_hooked(Record.PATTERN):
                patterns.append(weights[0].transpose(0, 1))
                seen.append(mask[0].transpose(0, 1) > _MASKED)
        apply(Record.ATTENTION, weights[0, :, -1].T)
        if patterns:
            pattern = apply(Record.PATTERN, torch.cat(patterns)) * torch.cat(seen)
            values = value[0].float().repeat_interleave(query.shape[1] // value.shape[1], dim=0)
            outputs = [torch.einsum("qhk,hkw->qhw", pattern, values)]
        return apply(Record.HEADS, torch.cat(outputs).to(query.dtype))[None], None

    submodules = [
        (site, find_submodules(model, modules[site - Record.SUBMODULE], [layer])[layer])
        for site, layer in hooks
        if site >= Record.SUBMODULE
    ]
    with attending(model.configs, attend), model.lean_masks(), ExitStack() as stack:
        for site, submodule in submodules:
            stack.enter_context(submodule.editing(partial(apply, site)))
        for layer, block in enumerate(model.blocks):
            stack.enter_context(block.register_forward_pre_hook(partial(enter, layer), with_kwargs=True))
        stack.enter_context(model.blocks[-1].register_forward_hook(leave))
        # Not `logits_to_keep`: given that, a model may drop the other tokens before its last blocks.
        if (head := model.network.get_output_embeddings()) is not None:
            stack.enter_context(head.register_forward_pre_hook(lambda _, args: (args[0][..., -1:, :],)))
        logits = model.forward(model.send(ids[ids != NONE]).long())

    inside = {layer for site, layer in hooks if site in (*OF_HEADS, Record.ATTENTION) and layer != NONE}
    inside |= {layer for layers, _, _ in cuts for layer in layers if layer < len(model.blocks)}
    if _ALL_HEADS in hooks and not attended:
        inside.add(0)
    if missed := [layer for layer in sorted(inside) if attended.count(layer) != 1]:
        raise NotApplicable(
            f"Block {missed[0]} of {model.spec.source} has no attention that can be cut, patched or read: it does not "
            "use transformers' attention interface exactly once. Choose other layers, or leave this model out."
        )
    return logits[-1].float().cpu()


def _ungrouped(eager: Any, size: int, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """A family's attention, given a key and a value for each query head, though it expects one for each group.

    It runs once for the first heads of all groups, once for the second, and so on.
    """
    runs = [eager(query, key[:, at::size], value[:, at::size], mask) for at in range(size)]
    output = torch.stack([output[:, :, at::size] for at, (output, _) in enumerate(runs)], dim=3)
    weights = torch.stack([weights[:, at::size] for at, (_, weights) in enumerate(runs)], dim=2)
    return output.flatten(2, 3), weights.flatten(1, 2)
