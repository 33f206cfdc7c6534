"""Take a forest through a model whose tokens also meet outside attention, on transformers' own cache.

The shared beginnings run whole. From there on all nodes of one position take one step together, each on a copy of its
parent's cache. A step is always one token: given several, some families silently start their recurrence anew.
"""

from collections import defaultdict
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache

from bindlib.engine.failures import FAILURES
from bindlib.engine.forest import grow
from bindlib.engine.memory import is_out_of_memory
from bindlib.engine.model import Call, Model, replacing_forward
from bindlib.engine.rows import NONE, Record, Rows
from bindlib.engine.tiles import split
from bindlib.engine.writes import Bank, Place, Read, among, writes_of

_LEAST_STEP = 16  # a step of fewer nodes takes as long as this many tokens, since it reads every weight
_CACHES_PER_BATCH = 8  # a step's caches hold up to this many times a batch's tokens

Caches = dict[str, Cache]  # by the name under which the model takes them


def can_step(rows: Rows) -> np.ndarray:
    """Whether a row needs nothing from inside a block."""
    edits_outside = np.isin(rows.site, (NONE, Record.STATES)).all(axis=1) & ~rows.cuts.any(axis=1)
    reads_outside = np.isin(rows.record, (Record.LOGITS, Record.STATES))
    return edits_outside & reads_outside & ~rows.is_path & (not rows.standing)


class CachePass:
    """Like `ForestPass`, for rows that `can_step`."""

    def __init__(self, model: Model, tokens: np.ndarray, rows: Rows, batch_tokens: int) -> None:
        self.model, self.rows, self.batch_tokens = model, rows, batch_tokens
        self.forest = forest = grow(tokens, rows, len(model.blocks))
        self.writes = writes_of(rows, forest.nodes)
        self.reads: dict[Place, list[Read]] = defaultdict(list)
        self.read_row, self.read_item = np.nonzero(
            (rows.record[:, None] == Record.STATES) & (rows.read_positions != NONE)
        )
        self.read_nodes = forest.nodes(self.read_row, rows.read_positions[self.read_row, self.read_item])
        answering = np.flatnonzero(rows.record == Record.LOGITS)
        self.answers = forest.nodes(answering, rows.last[answering])
        self.parent = forest.parents()
        # A node's lower blocks are spare if a patch replaces it at birth, and no later token or reading needs it.
        self.written, self.is_spare = np.empty(0, np.int64), np.zeros(len(forest), bool)
        for write in (write for some in self.writes.values() for write in some):
            self.written = np.r_[self.written, write.nodes]
            self.is_spare[write.nodes] |= write.operation.copies & (forest.birth[write.nodes] == write.layer)
        self.is_spare[np.r_[self.parent[self.parent != NONE], self.read_nodes]] = False

    def run(self, bank: Bank) -> Tensor:
        """Fill `reads`, and return the last block's output for each row that records logits."""
        self.bank, forest, start = bank, self.forest, self._start()
        size = int(
            np.clip(self.batch_tokens * _CACHES_PER_BATCH // forest.paths.shape[1], 1, self.batch_tokens // 8 + 1)
        )
        outputs: dict[int, Tensor] = {}
        for roots in split(np.flatnonzero(forest.position == start), max(1, self.batch_tokens // (start + 1))):
            waiting: list[tuple[Caches, np.ndarray, np.ndarray, bool]] = [({}, roots, roots, False)]
            while waiting:
                caches, parents, nodes, is_shared = waiting.pop()
                caches = _reordered(caches, self.model.send(np.searchsorted(parents, self.parent[nodes])), is_shared)
                hidden, caches = self._step(nodes, caches)
                self._read(len(self.model.blocks), nodes, hidden)
                places = np.flatnonzero(np.isin(nodes, self.answers))
                outputs |= zip(nodes[places].tolist(), hidden[places], strict=True)
                children = np.flatnonzero(np.isin(self.parent, nodes))
                spare = children[self.is_spare[children]]
                by_layer = split(spare[np.argsort(forest.birth[spare], kind="stable")], size)
                parts = [*split(np.setdiff1d(children, spare), size), *map(np.sort, by_layer)]
                waiting += [(caches, nodes, part, at > 0) for at, part in enumerate(parts)]  # the first runs last
        return torch.stack([outputs[node] for node in self.answers.tolist()]) if outputs else torch.empty(0)

    def _start(self) -> int:
        """The position up to which prompts run whole: the cheapest, of those before anything is written or read."""
        forest = self.forest
        latest = forest.position[np.r_[self.written, self.read_nodes, self.answers]].min()
        counts = np.bincount(forest.position)
        later = np.cumsum((_LEAST_STEP + 2 * counts)[::-1])[::-1]  # a stepped token costs about two
        costs = counts * np.arange(1, len(counts) + 1) + np.r_[later[1:], 0]
        return int(costs[: latest + 1].argmin())

    def _step(self, nodes: np.ndarray, caches: Caches) -> tuple[Tensor, Caches]:
        """The nodes' outputs of the last block, and their caches. With no cache yet, their ancestors run too."""
        model, lineage = self.model, [nodes]
        while not caches and self.parent[lineage[-1][0]] != NONE:
            lineage.append(self.parent[lineage[-1]])
        whole, skipped = np.stack(lineage[::-1], axis=1), self._skipped(nodes) if caches else 0
        with ExitStack() as hooks:
            for at, block in enumerate(model.blocks):
                hooks.enter_context(block.register_forward_pre_hook(partial(self._enter, at, nodes), with_kwargs=True))
            return step(model, self.forest.token[whole], self.forest.position[whole], caches, skipped)

    def _skipped(self, nodes: np.ndarray) -> int:
        """The blocks below a patch of a last token would only compute what that patch overwrites."""
        if not self.is_spare[nodes].all():
            return 0
        layer = int(self.forest.birth[nodes].min())
        return layer if layer and _can_skip(self.model, layer) else 0

    def _enter(self, layer: int, nodes: np.ndarray, _: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        call = Call(args, kwargs)
        if writes := self.writes.get((Record.STATES, layer)):
            # Skipped blocks leave the states in another dtype than the blocks would, as in the counterfactuals' pass.
            like = self.bank.values.get((Record.STATES, layer), call.hidden)
            call = call.given(call.hidden.to(like.dtype, copy=True))
            for write in writes:
                write.apply(self.model, self.bank, call.hidden[:, -1], nodes)
        self._read(layer, nodes, call.hidden[:, -1])
        return call.args, call.kwargs

    def _read(self, layer: int, nodes: np.ndarray, states: Tensor) -> None:
        chosen = np.flatnonzero(self.rows.read_layer[self.read_row] == layer)
        here, places = among(self.read_nodes[chosen], nodes)
        if len(places):
            vectors = states[places].to(self.model.device)
            self.reads[Record.STATES, layer].append(
                Read(self.read_row[chosen][here], self.read_item[chosen][here], vectors)
            )


def step(model: Model, ids: Any, positions: Any, caches: Caches, skipped: int = 0) -> tuple[Tensor, Caches]:
    """One call of the network on [prompt, token], without its head and its first `skipped` blocks."""
    network, last = model.network, []
    inputs = {"position_ids": model.send(positions)} if "position_ids" in signature(network.forward).parameters else {}

    def keep(_: Any, __: Any, output: Any) -> None:
        last.append((output if model.extra_outputs is None else output[0])[:, -1].to(model.device))

    with (
        replacing_forward([network.get_output_embeddings()], lambda hidden: hidden[..., :1]),
        replacing_forward(model.blocks[:skipped], lambda *args, **kwargs: model.as_output(Call(args, kwargs).hidden)),
        model.blocks[-1].register_forward_hook(keep),
        model.products(),
    ):
        output = network(input_ids=model.send(ids), use_cache=True, **inputs, **caches)
    if not (caches := {name: value for name, value in output.items() if isinstance(value, Cache)}):
        raise TypeError("it returns no cache")
    return last[0], caches


def _can_skip(model: Model, layer: int) -> bool:
    """Whether a token's blocks from this one on are given nothing by its earlier ones, such as shared keys."""
    if layer not in model.findings.skippable:
        ids, outputs = np.arange(4)[None], []
        hidden, caches = step(model, ids[:, :3], ids[:, :3], {})

        def overwrite(_: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
            call = Call(args, kwargs)
            call = call.given(hidden[:, None].to(call.hidden.device, copy=True))
            return call.args, call.kwargs

        try:
            with model.blocks[layer].register_forward_pre_hook(overwrite, with_kwargs=True):
                outputs = [step(model, ids[:, 3:], ids[:, 3:], deepcopy(caches), count)[0] for count in (0, layer)]
        except FAILURES as error:
            if is_out_of_memory(error):
                raise
        model.findings.skippable[layer] = bool(outputs) and torch.equal(*outputs)
    return model.findings.skippable[layer]


def _reordered(caches: Caches, order: Tensor, is_shared: bool) -> Caches:
    caches = deepcopy(caches) if is_shared else caches
    for cache in caches.values():
        cache.reorder_cache(order)
    return caches
