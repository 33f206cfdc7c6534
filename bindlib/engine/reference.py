"""The plain twin of the fast executor: whole forward passes with hooks, one row at a time.

Attention is the family's own eager function. The fast path is checked against this in every job.
"""

import sys
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.arithmetic import exact_arithmetic
from bindlib.engine.attention import require_some_key
from bindlib.engine.failures import NotFinite
from bindlib.engine.interface import MaskRule, attending
from bindlib.engine.limits import require_all_heads
from bindlib.engine.memory import retrying
from bindlib.engine.model import Call, Model
from bindlib.engine.parsing import parse
from bindlib.engine.rows import NONE, Readings, Record, Rows, blank_readings
from bindlib.engine.submodules import Touch, find_submodules
from bindlib.engine.writes import Place
from bindlib.errors import NotApplicable
from bindlib.store.schemas import Replicate

_MASKED = -1e4  # transformers masks with a dtype's lowest number
_QUERIES_AT_ONCE = 512  # so that a long prompt's scores are never all in memory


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
    taken: dict[int, Tensor] = {}

    def take(at: int, states: Tensor) -> None:
        taken[at] = states[_given(one.source_positions[0, at])]

    def record(states: Tensor) -> None:
        values = states[_given(one.read_positions)].flatten(1).float().cpu().numpy()
        into.values[row] = values.T if one.record[0] == Record.ATTENTION else values

    reading: Hooks = defaultdict(list)
    for at, operation in edits.items():
        if operation.vectors is None:
            reading[operation.site, int(one.layer[0, at])].append(partial(take, at))
    if reading:
        _forward(model, tokens[one.source[0]], reading, one.unedited)

    hooks: Hooks = defaultdict(list)
    for at, operation in edits.items():
        places = torch.tensor(_given(one.positions[0, at]))
        write = partial(operation.apply, places=places, items=np.arange(len(places)), taken=taken.get(at))
        hooks[operation.site, int(one.layer[0, at])].append(write)
    if one.record[0] != Record.LOGITS:
        hooks[int(one.record[0]), int(one.read_layer[0])].append(record)
    with model.unrounded(model.send(_given(one.scored))):
        logits = _forward(model, tokens[one.prompt[0]], hooks, one)
    if one.record[0] == Record.LOGITS:
        scores = logits.log_softmax(0) if one.normalized[0] else logits
        into.logits[row, one.scored[0] != NONE] = scores[_given(one.scored)].numpy()
        if one.diagnose[0]:
            into.mass[row] = logits.softmax(0)[_given(one.candidates)].sum()
            into.top_token[row] = logits.argmax()
    return logits


def _given(padded: np.ndarray) -> list[int]:
    return padded[padded != NONE].tolist()


def _forward(model: Model, ids: np.ndarray, hooks: Hooks, one: Rows) -> Tensor:
    """The last token's logits, with some hooks and the cuts of one row."""
    attended: list[int] = []
    running = [0]
    cuts = [
        (range(one.cut_from[0, at], one.cut_to[0, at]), _given(one.cut_queries[0, at]), _given(one.cut_keys[0, at]))
        for at in np.flatnonzero(one.cuts[0])
    ]

    def apply(site: int, tensor: Tensor) -> Tensor:
        for touch in hooks.get((site, running[0]), ()):
            touch(tensor)
        return tensor

    def enter(layer: int, _: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        running[0], call = layer, Call(args, kwargs)
        call = call.given(apply(Record.STATES, call.hidden[0].clone())[None])
        return call.args, call.kwargs

    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **more: Any) -> Any:
        attended.append(running[0])
        if (Record.HEADS, running[0]) in hooks:
            require_all_heads(model, running[0], query.shape[1])
        eager = sys.modules[type(module).__module__].eager_attention_forward
        length, outputs = query.shape[2], []
        size = _QUERIES_AT_ONCE if isinstance(attention_mask, MaskRule) else length
        for start in range(0, length, size):
            stop = min(start + size, length)
            mask = attention_mask.rows(start, stop) if isinstance(attention_mask, MaskRule) else attention_mask
            mask = mask.to(query.device, torch.float32, copy=True)  # float32: half-precision scores overflow
            for layers, queries, keys in cuts:
                for token in (token for token in queries if start <= token < stop and running[0] in layers):
                    mask[:, :, token - start, keys] = -torch.inf
                    require_some_key(mask[:, :, token - start] > _MASKED, running[0])
            output, weights = eager(module, query[:, :, start:stop].float(), key.float(), value.float(), mask, **more)
            outputs.append(output[0].to(query.dtype))
        apply(Record.ATTENTION, weights[0, :, -1].T)
        return apply(Record.HEADS, torch.cat(outputs))[None], None

    submodules = [
        (site, find_submodules(model, one.module(site), [layer])[layer])
        for site, layer in hooks
        if site >= Record.SUBMODULE
    ]
    with attending(model.configs, attend), model.lean_masks(), ExitStack() as stack:
        for site, submodule in submodules:
            stack.enter_context(submodule.editing(partial(apply, site)))
        for layer, block in enumerate(model.blocks):
            stack.enter_context(block.register_forward_pre_hook(partial(enter, layer), with_kwargs=True))
        # Not `logits_to_keep`: given that, a model may drop the other tokens before its last blocks.
        if (head := model.network.get_output_embeddings()) is not None:
            stack.enter_context(head.register_forward_pre_hook(lambda _, args: (args[0][..., -1:, :],)))
        logits = model.forward(model.send(ids[ids != NONE]).long())

    inside = {layer for site, layer in hooks if site in (Record.HEADS, Record.ATTENTION)}
    inside |= {layer for layers, _, _ in cuts for layer in layers if layer < len(model.blocks)}
    if missed := [layer for layer in sorted(inside) if attended.count(layer) != 1]:
        raise NotApplicable(
            f"Block {missed[0]} of {model.spec.source} has no attention that can be cut, patched or read: it does not "
            "use transformers' attention interface exactly once. Choose other layers, or leave this model out."
        )
    return logits[-1].float().cpu()
