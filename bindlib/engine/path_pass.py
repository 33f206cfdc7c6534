"""The run along a path: from some edits to their receivers, while all heads keep their clean outputs.

Tokens meet only in attention, so here they do not meet at all. A token runs alone, only if it is both edited and
received, and only through the blocks between the two. Towards the logits that is one token a row.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bindlib.engine.attention import by_query_head
from bindlib.engine.interface import attending
from bindlib.engine.limits import require_all_heads
from bindlib.engine.model import Model, StopForward, replacing_forward
from bindlib.engine.rows import INPUTS, NONE, Record, Rows
from bindlib.engine.submodules import find_submodules
from bindlib.engine.tiles import split
from bindlib.engine.writes import Bank, Deposit, address, among, writes_of

_NEVER = np.iinfo(np.int32).max


class _Reach(IntEnum):
    """How far into a block a node goes."""

    INPUT = 0
    ATTENTION = 1
    OUTPUT = 2


class PathPass:
    """The first nodes are clean twins, one for each prompt and position. The others begin as copies of those.

    Making one only plans, and touches no device.
    """

    bank: Bank
    layer: int  # the block that is running
    nodes: np.ndarray  # those that are in it now
    reach: _Reach  # theirs
    kept: list[Tensor]  # the outputs of its attention module, for the twins

    def __init__(self, model: Model, tokens: np.ndarray, rows: Rows, runs: np.ndarray, batch_tokens: int) -> None:
        self.model, self.rows, self.batch_tokens = model, rows, batch_tokens
        row, edit, item = np.nonzero(rows.positions != NONE)
        position, layer, site = rows.positions[row, edit, item], rows.layer[row, edit], rows.site[row, edit]
        ends = rows.receivers[row, edit]

        # A receiver that no edit precedes at its token reads the twin.
        first = np.full((len(rows), tokens.shape[1]), _NEVER)
        np.minimum.at(first, (row[~ends], position[~ends]), layer[~ends])
        is_reached = ends & (first[row, position] <= layer)
        twins = np.unique(np.c_[rows.prompt[row], position][ends], axis=0)
        owner, at = np.unique(np.c_[row, position][is_reached], axis=0).T
        self.prompt, self.position = np.r_[twins[:, 0], rows.prompt[owner]], np.r_[twins[:, 1], at]
        self.token, self.address = tokens[self.prompt, self.position], address(self.prompt, self.position)
        self.n_twins, self.birth = len(twins), np.r_[np.zeros(len(twins), np.int64), first[owner, at]]
        self.twin = np.searchsorted(self.address[: len(twins)], self.address)
        node_of = np.full(first.shape, NONE)
        node_of[owner, at] = len(twins) + np.arange(len(owner))
        twin = np.searchsorted(self.address[: len(twins)], address(rows.prompt[row], position))
        read = np.where(is_reached, node_of[row, position], twin)[ends]

        # A node's end is a block and a reach within it, as one number.
        reach = np.select([site == Record.STATES, np.isin(site, INPUTS)], list(_Reach)[:2], _Reach.OUTPUT)
        self.end = np.zeros(len(self.twin), np.int64)
        for nodes in (read, self.twin[read]):
            np.maximum.at(self.end, nodes, (layer * len(_Reach) + reach)[ends])
        self.is_touched = np.zeros((len(self.twin), len(model.blocks) + 1), bool)  # [node, block], past its input
        inside = (site != Record.STATES) & (node_of[row, position] != NONE)
        self.is_touched[node_of[row, position][inside], layer[inside]] = self.is_touched[: len(twins)] = True

        self.writes = writes_of(rows.without(rows.receivers), lambda row, position: node_of[row, position])
        self.reads = {}  # by place: the nodes, and the addresses that their vectors get
        for place in np.unique(np.c_[site, layer][ends], axis=0).tolist():
            there = ((site == place[0]) & (layer == place[1]))[ends]
            self.reads[tuple(place)] = read[there], address(runs[row], position)[ends][there]
        self.deposits: list[Deposit] = []

    @property
    def wanted(self) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
        """The prompts, positions, site and layers of the clean vectors that it needs."""
        whole = np.arange(len(self.model.blocks)) * len(_Reach) + _Reach.OUTPUT
        twin, layer = np.nonzero(self.end[: self.n_twins, None] >= whole)
        return self.prompt[twin], self.position[twin], Record.HEADS, layer

    def run(self, bank: Bank) -> list[Deposit]:
        """What each receiver finds."""
        model, rows, self.bank = self.model, self.rows, bank
        submodules = {site: find_submodules(model, rows.module(site), some) for site, some in rows.submodules.items()}
        embedded = [self._calls(part)[0] for part in split(np.arange(self.n_twins), self.batch_tokens)]
        hidden = torch.cat(embedded)[model.send(self.twin)]
        for layer in range(self.end.max() // len(_Reach) + 1):
            self.layer, self.kept, born = layer, [], np.flatnonzero(self.birth == layer)
            hidden[model.send(born)] = hidden[model.send(self.twin[born])]
            self.nodes = np.arange(len(hidden))
            self._touch(Record.STATES, hidden)
            attention = _fixed_attention(model, layer) if layer < len(model.blocks) else None
            for nodes, reach, skips in self._batches(attention is not None):
                self.nodes, self.reach = nodes, reach
                index, call = model.send(nodes), self._calls(nodes)[1][layer]
                with attending(model.configs, self._attend), ExitStack() as hooks, suppress(StopForward):
                    for site in (site for site in submodules if layer in submodules[site]):
                        hooks.enter_context(submodules[site][layer].editing(partial(self._touch, site)))
                    if attention is not None:
                        hooks.enter_context(
                            replacing_forward([attention], self._as_twins)
                            if skips
                            else attention.register_forward_hook(self._keep)
                        )
                    output = model.run_block(layer, call, hidden.index_select(0, index))
                    hidden.index_copy_(0, index, output.to(hidden.device))
        return self.deposits

    def _batches(self, can_skip: bool) -> Iterator[tuple[np.ndarray, _Reach, bool]]:
        """The twins come first. Nodes that nothing touches in this block skip its attention module."""
        reach = np.where(self.birth <= self.layer, self.end - self.layer * len(_Reach), NONE).clip(max=_Reach.OUTPUT)
        skipping = ~self.is_touched[:, self.layer] & can_skip & (reach == _Reach.OUTPUT)
        for far, skips in ((_Reach.OUTPUT, False), (_Reach.OUTPUT, True), (_Reach.ATTENTION, False)):
            for nodes in split(np.flatnonzero((reach == far) & (skipping == skips)), self.batch_tokens):
                yield nodes, far, skips

    def _calls(self, nodes: np.ndarray) -> Any:
        return self.model.calls(self.model.send(self.token[nodes]).long(), self.model.send(self.position[nodes]))

    def _touch(self, site: int, states: Tensor) -> None:
        model, place = self.model, (site, self.layer)
        for write in self.writes.get(place, ()):
            write.apply(model, self.bank, states, self.nodes)
        if place in self.reads:
            nodes, addresses = self.reads[place]
            here, places = among(nodes, self.nodes)
            vectors = states[model.send(places).to(states.device)].flatten(1).to(model.device)
            self.deposits.append((place, addresses[here], vectors))

    def _attend(self, _: Any, query: Tensor, key: Tensor, value: Tensor, *__: Any, **___: Any) -> tuple[Tensor, None]:
        if any((site, self.layer) in self.reads for site in INPUTS):
            require_all_heads(self.model, self.layer, query.shape[1])
            parts = by_query_head([part[0].transpose(0, 1) for part in (query, key, value)])
            for site, part in zip(INPUTS, parts, strict=True):
                self._touch(site, part)
        if self.reach == _Reach.ATTENTION:
            raise StopForward
        heads = self.bank.take((Record.HEADS, self.layer), self.address[self.nodes])
        heads = heads.to(query.device).unflatten(1, (query.shape[1], -1))
        self._touch(Record.HEADS, heads)
        return heads[None], None

    def _keep(self, _: nn.Module, __: Any, output: tuple[Tensor, None]) -> None:
        self.kept.append(output[0][0, : int((self.nodes < self.n_twins).sum())].clone())

    def _as_twins(self, *_: Any, **__: Any) -> tuple[Tensor, None]:
        whole = np.flatnonzero(self.end[: self.n_twins] >= self.layer * len(_Reach) + _Reach.OUTPUT)
        kept, places = torch.cat(self.kept), self.model.send(np.searchsorted(whole, self.twin[self.nodes]))
        return kept.index_select(0, places.to(kept.device))[None], None


def _fixed_attention(model: Model, layer: int) -> nn.Module | None:
    """A block's attention module, if its heads' outputs alone fix its output, as they do unless it has a gate.

    With the heads silenced, a NaN in its input must not reach its output.
    """
    if layer not in model.findings.attentions:
        modules, outputs = list[nn.Module](), list[Any]()

        def silent(module: nn.Module, query: Tensor, _: Tensor, value: Tensor, *__: Any, **___: Any) -> Any:
            modules.append(module)
            if len(modules) == 1:
                raise StopForward
            return value.new_zeros(1, query.shape[2], query.shape[1], value.shape[3]), None

        def watch(_: nn.Module, __: Any, output: Any) -> None:
            outputs.append(output)
            raise StopForward

        token = torch.zeros(1, dtype=torch.long, device=model.device)
        hidden, calls = model.calls(token, token)
        with attending(model.configs, silent):
            with suppress(StopForward):
                model.run_block(layer, calls[layer], hidden)
            with modules[0].register_forward_hook(watch), suppress(StopForward):
                model.run_block(layer, calls[layer], hidden * torch.nan)
        match outputs:
            case [(Tensor() as output, None)] if output.shape == (1, *hidden.shape) and output.isfinite().all():
                model.findings.attentions[layer] = modules[0]
            case _:
                model.findings.attentions[layer] = None
    return model.findings.attentions[layer]
