"""Take a forest through the model, one block at a time for all of its nodes.

Only one block's keys and values exist at any moment, so there is no cache to copy or to corrupt.
"""

from collections import defaultdict
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.attention import Scoring, SentTiles, Visibility, attend, weights
from bindlib.engine.forest import grow
from bindlib.engine.interface import MaskRule, attending
from bindlib.engine.limits import require_all_heads, scoring_of
from bindlib.engine.model import Call, Model, StopForward
from bindlib.engine.rows import NONE, Record, Rows
from bindlib.engine.submodules import find_submodules
from bindlib.engine.tiles import Batch, cover, split, stages


@dataclass(frozen=True)
class Bank:
    """The counterfactuals' vectors. A row writes `values[site, layer][slots[row, item]]`."""

    values: dict[tuple[Record, int], Tensor]
    slots: np.ndarray


@dataclass(frozen=True)
class Read:
    """One recorded vector for each (row, item of its `read_positions`)."""

    row: np.ndarray
    item: np.ndarray
    vectors: Tensor


@dataclass(frozen=True)
class SentBatch:
    """A `Batch` on the device."""

    nodes: np.ndarray
    index: Tensor  # the nodes
    calls: list[Call]
    tiles: list[SentTiles] | None


class ForestPass:
    """Making one only plans, and touches no device, so another thread may do that."""

    bank: Bank
    visibility: Visibility
    layer: int  # the block that is running
    keys_and_values: list[Tensor]  # its own, for every node
    batch: SentBatch  # the nodes that are in it now

    def __init__(self, model: Model, tokens: np.ndarray, rows: Rows, batch_tokens: int) -> None:
        self.model, self.rows, self.batch_tokens = model, rows, batch_tokens
        self.forest = grow(tokens, rows, len(model.blocks))
        self.stages = stages(self.forest, len(model.blocks), batch_tokens)
        self.reads: dict[tuple[Record, int], list[Read]] = defaultdict(list)  # by what is read, and its layer
        self.site = rows.site
        self.enters_heads = np.isin(np.r_[self.site, rows.record], (Record.ATTENTION, Record.HEADS)).any()
        self.eventful = {*np.unique(np.r_[self.forest.birth, rows.layer, rows.read_layer]).tolist()}  # layers

    def run(self, bank: Bank) -> Tensor:
        """Fill `reads`, and return the last block's output for each row that records logits."""
        model, forest, rows = self.model, self.forest, self.rows
        self.bank, self.visibility = bank, Visibility(model, forest, rows)
        submodules = find_submodules(model, rows.module[0], rows.hooked_layers)
        embedded = [self._calls(part)[0] for part in split(np.arange(forest.n_clean), self.batch_tokens)]
        hidden = torch.cat(embedded)[model.send(forest.twin)]  # [node, width]
        batches: list[SentBatch] = []
        for layer, stage in enumerate(self.stages):
            self.layer, self.keys_and_values = layer, []
            if layer in self.eventful:
                self._enter_block(hidden)
            if not layer or stage is not self.stages[layer - 1]:
                batches = list(map(self._sent, stage.batches))
            for batch in batches:
                self.batch, submodule = batch, submodules.get(layer)
                hooked = submodule.editing(self._touch_submodule) if submodule else nullcontext()
                with hooked, attending(self._attend), suppress(StopForward):
                    output = model.run_block(layer, batch.calls[layer], hidden.index_select(0, batch.index))
                    hidden.index_copy_(0, batch.index, output.to(hidden.device))
        answering = np.flatnonzero(rows.record == Record.LOGITS)
        return hidden[model.send(forest.nodes(answering, rows.last[answering]))]

    def _calls(self, nodes: np.ndarray) -> tuple[Tensor, list[Call]]:
        send, forest = self.model.send, self.forest
        return self.model.calls(send(forest.token[nodes]), send(forest.position[nodes]))

    def _sent(self, batch: Batch) -> SentBatch:
        tiles = None if batch.tiles is None else [self.visibility.sent(tiles, batch.nodes) for tiles in batch.tiles]
        return SentBatch(batch.nodes, self.model.send(batch.nodes), self._calls(batch.nodes)[1], tiles)

    def _enter_block(self, hidden: Tensor) -> None:
        """Start this layer's branches, write its patches, and read its states."""
        forest, rows, send = self.forest, self.rows, self.model.send
        if len(born := forest.n_clean + np.flatnonzero(forest.birth[forest.n_clean :] == self.layer)):
            hidden[send(born)] = hidden[send(forest.twin[born])]
        row, item, nodes = self._sites(self._writing(Record.STATES), rows.positions)
        if len(row):
            patch, index = self.bank.values[Record.STATES, self.layer][send(self.bank.slots[row, item])], send(nodes)
            hidden[index] = self.model.patched(hidden[index], patch)
        row, item, nodes = self._sites(self._reading(Record.STATES), rows.read_positions)
        if len(row):
            self.reads[Record.STATES, self.layer].append(Read(row, item, hidden[send(nodes)]))

    def _writing(self, site: Record) -> np.ndarray:
        return (self.site == site) & (self.rows.layer == self.layer)

    def _reading(self, record: Record) -> np.ndarray:
        return (self.rows.record == record) & (self.rows.read_layer == self.layer)

    def _sites(self, chosen: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        row, item = np.nonzero(chosen[:, None] & (positions != NONE))
        return row, item, self.forest.nodes(row, positions[row, item])

    def _sites_in_batch(self, chosen: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Like `_sites`, with each node's place in the running batch."""
        row, item, nodes = self._sites(chosen, positions)
        place = np.searchsorted(self.batch.nodes, nodes).clip(max=len(self.batch.nodes) - 1)
        here = self.batch.nodes[place] == nodes
        return row[here], item[here], place[here]

    def _attend(
        self, _: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: MaskRule, **arguments: Any
    ) -> tuple[Tensor, None]:
        """Called by the running block. Keys arrive after the rotary embedding, so they can be shared."""
        scoring, device = scoring_of(self.model, query, attention_mask, arguments), query.device
        query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))  # [token, head, width]
        if not self.keys_and_values:
            self.keys_and_values = [part.new_zeros(len(self.forest) + 1, *part.shape[1:]) for part in (key, value)]
        keys, values = self.keys_and_values
        index = self.batch.index.to(device)
        keys[index], values[index] = key, value
        if self.batch.tiles is None:
            raise StopForward

        output = value.new_empty(*query.shape[:2], value.shape[2])
        for tiles in self.batch.tiles:
            mask = self.visibility.mask(tiles, attention_mask, self.layer).to(device)
            places, seen = tiles.places.to(device), tiles.keys.to(device)
            output[places] = attend(_take(query, places), _take(keys, seen), _take(values, seen), mask, scoring)
        if self.enters_heads and self.layer in self.eventful:
            self._touch_heads(output)
            self._read_attention(query, keys, attention_mask, scoring)
        return output[None], None

    def _touch_heads(self, output: Tensor) -> None:
        rows, send = self.rows, self.model.send
        row, item, place = self._sites_in_batch(self._writing(Record.HEADS), rows.positions)
        if len(row):
            require_all_heads(self.model, self.layer, output.shape[1])
            site, choice = np.nonzero(rows.heads[row] != NONE)
            head, slot = rows.heads[row[site], choice], self.bank.slots[row[site], item[site]]
            patch = self.bank.values[Record.HEADS, self.layer].unflatten(1, output.shape[1:])[send(slot), send(head)]
            output[place[site], head] = patch.to(output.device)
        self._read_in_batch(Record.HEADS, output)

    def _touch_submodule(self, output: Tensor) -> None:
        row, item, place = self._sites_in_batch(self._writing(Record.SUBMODULE), self.rows.positions)
        if len(row):
            patch = self.bank.values[Record.SUBMODULE, self.layer][self.model.send(self.bank.slots[row, item])]
            output[place] = patch.to(output.device)
        self._read_in_batch(Record.SUBMODULE, output)

    def _read_in_batch(self, record: Record, output: Tensor) -> None:
        row, item, place = self._sites_in_batch(self._reading(record), self.rows.read_positions)
        if len(row):
            self.reads[record, self.layer].append(Read(row, item, output[place].flatten(1).to(self.model.device)))

    def _read_attention(self, query: Tensor, keys: Tensor, rule: MaskRule, scoring: Scoring) -> None:
        rows = self.rows
        for row, _, place in zip(
            *self._sites_in_batch(self._reading(Record.ATTENTION), rows.last[:, None]), strict=True
        ):
            node, alive = self.batch.nodes[[place]], self.stages[self.layer].alive
            tiles = self.visibility.sent(cover(self.forest, node, alive, self.batch_tokens)[0], node)
            mask = self.visibility.mask(tiles, rule, self.layer).to(keys.device)
            by_key = weights(query[None, [place]], keys[tiles.keys.to(keys.device)], mask, scoring)[0, :, 0]
            item = np.flatnonzero(rows.read_positions[row] != NONE)
            is_at = self.visibility.position[tiles.keys] == self.model.send(rows.read_positions[row, item, None])
            vectors = is_at.float() @ by_key.T.to(is_at.device)  # [position, head]
            self.reads[Record.ATTENTION, self.layer].append(Read(np.full(len(item), row), item, vectors))


def _take(tensor: Tensor, index: Tensor) -> Tensor:
    """`tensor[index]`, by whole rows, which is several times quicker on a CPU."""
    return tensor.index_select(0, index.flatten()).unflatten(0, index.shape)
