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
from bindlib.engine.forest import Forest, grow
from bindlib.engine.forest_pass import Bank, Read
from bindlib.engine.memory import is_out_of_memory
from bindlib.engine.model import Call, Model, replacing_forward
from bindlib.engine.rows import NONE, Record, Rows
from bindlib.engine.tiles import split

_LEAST_STEP = 16  # a step of fewer nodes takes as long as this many tokens, since it reads every weight
_CACHES_PER_BATCH = 8  # a step's caches hold up to this many times a batch's tokens

Caches = dict[str, Cache]  # by the name under which the model takes them


def can_step(rows: Rows) -> np.ndarray:
    """Whether a row needs nothing from inside a block."""
    return np.isin(rows.site, (NONE, Record.STATES)) & np.isin(rows.record, (Record.LOGITS, Record.STATES)) & ~rows.cuts


class CachePass:
    """Like `ForestPass`, for rows that `can_step`."""

    def __init__(self, model: Model, tokens: np.ndarray, rows: Rows, batch_tokens: int) -> None:
        self.model, self.rows, self.batch_tokens = model, rows, batch_tokens
        self.forest = forest = grow(tokens, rows, len(model.blocks))
        self.reads: dict[tuple[Record, int], list[Read]] = defaultdict(list)
        self.written = _sites(forest, rows.positions, rows.layer)
        self.read = _sites(
            forest, np.where(rows.record[:, None] == Record.STATES, rows.read_positions, NONE), rows.read_layer
        )
        answering = np.flatnonzero(rows.record == Record.LOGITS)
        self.answers = forest.nodes(answering, rows.last[answering])
        self.parent = forest.parents()
        # Patched nodes whose lower blocks nothing needs: no later token, and no reading.
        self.is_spare = np.isin(np.arange(len(forest)), np.setdiff1d(self.written[2], np.r_[self.parent, self.read[2]]))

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
        latest = forest.position[np.r_[self.written[2], self.read[2], self.answers]].min()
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
        if self.model.basis is not None or not self.is_spare[nodes].all():
            return 0
        layer = int(self.forest.birth[nodes].min())
        return layer if layer and _can_skip(self.model, layer) else 0

    def _enter(self, layer: int, nodes: np.ndarray, _: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        def here(sites: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            row, item, node, _ = (part[sites[3] == layer] for part in sites)
            among = np.isin(node, nodes)
            return row[among], item[among], np.searchsorted(nodes, node[among])

        call = Call(args, kwargs)
        row, item, place = here(self.written)
        if len(row):
            patch = self.bank.values[Record.STATES, layer][self.model.send(self.bank.slots[row, item])]
            call = call.given(call.hidden.to(patch.dtype, copy=True))  # skipped blocks may have widened it
            call.hidden[place, -1] = self.model.patched(call.hidden[place, -1], patch)
        row, item, place = here(self.read)
        if len(row):
            self.reads[Record.STATES, layer].append(Read(row, item, call.hidden[place, -1].to(self.model.device)))
        return call.args, call.kwargs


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


def _sites(forest: Forest, positions: np.ndarray, layer: np.ndarray) -> tuple[np.ndarray, ...]:
    """The row, item, node and layer of each position that is given."""
    row, item = np.nonzero(positions != NONE)
    return row, item, forest.nodes(row, positions[row, item]), layer[row]


def _reordered(caches: Caches, order: Tensor, is_shared: bool) -> Caches:
    caches = deepcopy(caches) if is_shared else caches
    for cache in caches.values():
        cache.reorder_cache(order)
    return caches
