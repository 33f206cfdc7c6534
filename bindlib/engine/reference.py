"""The plain twin of the fast executor: each row by whole forward passes. Every job checks the fast path against it."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.arithmetic import exact_arithmetic
from bindlib.engine.failures import NotFinite
from bindlib.engine.hooked import ALL_HEADS, Cut, Hooked, Hooks, run_hooked
from bindlib.engine.memory import retrying
from bindlib.engine.model import Model
from bindlib.engine.parsing import parse
from bindlib.engine.rows import NONE, Readings, Record, Rows, Standing, blank_readings
from bindlib.engine.tiles import split
from bindlib.store.schemas import Replicate

_TOKENS_AT_ONCE = 2048  # of the prompts that share a pass, and so one reading of the weights

Passes = Generator[Hooked, Tensor, None]  # a row asks for its passes one by one, and is sent each one's logits


def run_reference(model: Model, tokens: np.ndarray, rows: Rows) -> Readings:
    readings = blank_readings(rows)
    # One row of each kind goes first, so that a kind which the model cannot do fails at once.
    kinds = np.c_[rows.site, rows.layer, rows.record, rows.read_layer, rows.cut_from, rows.cut_to]
    order = np.array(list(dict.fromkeys([*np.unique(kinds, axis=0, return_index=True)[1].tolist(), *range(len(rows))])))
    can_share = model.findings.is_separable and not any(rows.submodules.values())
    for some in split(order, max(1, _TOKENS_AT_ONCE // tokens.shape[1]) if can_share else 1):
        with exact_arithmetic(model.device):
            retrying(model.spec, partial(_run_rows, model, tokens, rows, some, readings))
    return readings


@torch.inference_mode()
def continuations(model: Model, one: Replicate, steps: int) -> tuple[Tensor, list[int]]:
    """Of one row: the whole vocabulary's logits, and the tokens that greedy decoding then writes."""
    tokens, row = parse(*one, np.zeros(1, bool), len(model.blocks), model.basis)
    tokens, logits = np.pad(tokens, ((0, 0), (0, steps)), constant_values=NONE), []
    ends = np.ravel(getattr(model.network.generation_config, "eos_token_id", NONE)).tolist()
    for step in range(steps):
        with exact_arithmetic(model.device):
            logits.append(
                retrying(model.spec, partial(_run_rows, model, tokens, row, np.arange(1), blank_readings(row)))[0]
            )
        if not logits[-1].max().isfinite():  # a NaN would be taken for the likeliest token; -inf only rules one out
            raise NotFinite(model.spec)
        tokens[row.prompt, row.last + 1 + step] = token = int(logits[-1].argmax())
        if token in ends:
            break
    return logits[0], _given(tokens[row.prompt[0], row.last[0] + 1 :])


def _run_rows(model: Model, tokens: np.ndarray, rows: Rows, some: np.ndarray, into: Readings) -> Tensor:
    """The rows' next passes run together, first those that end early. It gives the logits of the last."""
    asking = [_passes(model, tokens, rows[np.array([row])], into, row) for row in some]
    waiting = [(passes, next(passes)) for passes in asking]
    while waiting:
        early = [(passes, prompt) for passes, prompt in waiting if prompt.ends_early]
        whole = [(passes, prompt) for passes, prompt in waiting if not prompt.ends_early]
        now, waiting = (early, whole) if early else (whole, [])
        with model.unrounded(model.send(np.unique(rows.scored[some].clip(0)).astype(np.int64))):
            logits = run_hooked(model, [prompt for _, prompt in now], rows.modules)
        for (passes, _), own in zip(now, logits, strict=True):
            with suppress(StopIteration):
                waiting.append((passes, passes.send(own)))
    return logits


def _passes(model: Model, tokens: np.ndarray, one: Rows, into: Readings, row: int) -> Passes:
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

    def run(ids: np.ndarray, hooks: Hooks, cuts: Sequence[Cut] = ()) -> Hooked:
        return Hooked(ids[ids != NONE], _after_standing(one, hooks), cuts)

    if copying := [at for at in senders if edits[at].vectors is None]:
        yield replace(run(tokens[one.source[0]], hooked({}, take, copying)), ends_early=True)
    hooks = hooked({}, write, senders)
    if receivers:
        outputs: list[Tensor] = []
        yield run(original, {ALL_HEADS: [outputs.append]})
        hooks[ALL_HEADS] = [lambda heads: heads.copy_(outputs.pop(0))]
        if one.layer[0, receivers[0]] < len(model.blocks):  # otherwise that run's logits are the row's
            yield run(original, hooked(hooks, take, receivers))
            hooks = hooked({}, write, receivers)
    if one.record[0] != Record.LOGITS:
        hooks.setdefault((int(one.record[0]), int(one.read_layer[0])), []).append(record)
    cuts = [
        (range(one.cut_from[0, at], one.cut_to[0, at]), _given(one.cut_queries[0, at]), _given(one.cut_keys[0, at]))
        for at in np.flatnonzero(one.cuts[0])
    ]
    logits = yield run(original, hooks, cuts)
    if one.record[0] == Record.LOGITS:
        scores = logits.log_softmax(0) if one.normalized[0] else logits
        into.logits[row, one.scored[0] != NONE] = scores[_given(one.scored)].numpy()
        if one.diagnose[0]:
            into.mass[row] = logits.softmax(0)[_given(one.candidates)].sum()
            into.top_token[row] = logits.argmax()
        if one.diverges[0]:
            clean = []
            for prompt in _given(np.r_[one.prompt, one.source]):
                clean.append((yield run(tokens[prompt], {})))
            into.values[row] = divergence(torch.stack(clean), logits).numpy()


def _after_standing(rows: Rows, hooks: Hooks) -> Hooks:
    def write(edit: Standing, states: Tensor) -> None:
        places, items = edit.among(np.arange(len(states)))
        if len(places):
            edit.operation.apply(states, torch.from_numpy(places), items, None)

    for edit in reversed(rows.standing):
        place = edit.operation.site, edit.layer
        hooks = hooks | {place: [partial(write, edit), *hooks.get(place, ())]}
    return hooks


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """KL(first ‖ second) in nats, from logits on the last axis. A token that the first rules out adds nothing."""
    first, second = first.log_softmax(-1), second.log_softmax(-1)
    return (first.exp() * (first - second).masked_fill(first.isneginf(), 0)).sum(-1)


def _given(padded: np.ndarray) -> list[int]:
    return padded[padded != NONE].tolist()
