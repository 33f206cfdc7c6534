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

from bindlib.engine.attention import Scoring, Tiles, Visibility, attend, weights
from bindlib.engine.forest import grow
from bindlib.engine.interface import MaskRule, attending
from bindlib.engine.limits import scoring_of
from bindlib.engine.model import Call, Model, StopForward
from bindlib.engine.rows import NONE, Record, Rows
from bindlib.engine.submodules import find_submodules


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
class Batch:
    nodes: np.ndarray
    index: Tensor  # the nodes, on the device
    calls: list[Call]
    tiles: list[Tiles] | None  # None: only the keys and values are needed


class ForestPass:
    layer: int  # the block that is running
    alive: np.ndarray  # the nodes that have keys in it
    keys_and_values: list[Tensor]  # its own, for every node
    batch: Batch  # the nodes that are in it now

    def __init__(self, model: Model, tokens: np.ndarray, rows: Rows, bank: Bank, batch_tokens: int) -> None:
        self.model, self.rows, self.bank, self.batch_tokens = model, rows, bank, batch_tokens
        self.forest = grow(tokens, rows, len(model.blocks))
        self.visibility = Visibility(model, self.forest, rows, batch_tokens)
        self.reads: dict[tuple[Record, int], list[Read]] = defaultdict(list)  # by what is read, and its layer
        self.site = rows.site
        self.enters_heads = np.isin(np.r_[self.site, rows.record], (Record.ATTENTION, Record.HEADS)).any()
        self.submodules = find_submodules(model, rows.module[0], rows.hooked_layers)

    def run(self) -> Tensor:
        """Fill `reads`, and return the last block's output for each row that records logits."""
        model, forest, rows = self.model, self.forest, self.rows
        embedded = [self._calls(part)[0] for part in self._split(np.arange(forest.n_clean))]
        hidden = torch.cat(embedded)[model.send(forest.twin)]  # [node, width]
        batches: list[Batch] = []
        planned = None
        for layer in range(len(model.blocks)):
            self.layer, self.keys_and_values = layer, []
            self._enter_block(hidden)
            born = forest.birth <= layer
            active = born & (layer < forest.needed), born & (layer < forest.depth)
            if planned is None or not np.array_equal(active, planned):
                batches, planned = self._plan(*active), active
            for batch in batches:
                self.batch, submodule = batch, self.submodules.get(layer)
                hooked = submodule.editing(self._touch_submodule) if submodule else nullcontext()
                with hooked, attending(self._attend), suppress(StopForward):
                    output = model.run_block(layer, batch.calls[layer], hidden[batch.index])
                    hidden[batch.index] = output.to(hidden.device)
        answering = np.flatnonzero(rows.record == Record.LOGITS)
        return hidden[model.send(forest.nodes(answering, rows.last[answering]))]

    def _split(self, nodes: np.ndarray) -> list[np.ndarray]:
        return np.array_split(nodes, -(-len(nodes) // self.batch_tokens)) if len(nodes) else []

    def _calls(self, nodes: np.ndarray) -> tuple[Tensor, list[Call]]:
        send, forest = self.model.send, self.forest
        return self.model.calls(send(forest.token[nodes]), send(forest.position[nodes]))

    def _plan(self, attended: np.ndarray, running: np.ndarray) -> list[Batch]:
        """Nodes that give only keys and values go first. Among the rest, ancestors come first."""
        self.alive = np.flatnonzero(attended | running)

        def batch(nodes: np.ndarray, whole: bool) -> Batch:
            tiles = self.visibility.tiles(nodes, self.alive) if whole else None
            return Batch(nodes, self.model.send(nodes), self._calls(nodes)[1], tiles)

        first = [batch(nodes, whole=False) for nodes in self._split(np.flatnonzero(attended & ~running))]
        return first + [batch(nodes, whole=True) for nodes in self._split(np.flatnonzero(running))]

    def _enter_block(self, hidden: Tensor) -> None:
        """Start this layer's branches, write its patches, and read its states."""
        forest, rows, send = self.forest, self.rows, self.model.send
        if len(born := forest.n_clean + np.flatnonzero(forest.birth[forest.n_clean :] == self.layer)):
            hidden[send(born)] = hidden[send(forest.twin[born])]
        row, item, nodes = self._sites(self._writing(Record.STATES), rows.positions)
        if len(row):
            hidden[send(nodes)] = self.bank.values[Record.STATES, self.layer][send(self.bank.slots[row, item])]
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
        if self.enters_heads:
            self._touch_heads(output)
            self._read_attention(query, keys, attention_mask, scoring)
        return output[None], None

    def _touch_heads(self, output: Tensor) -> None:
        rows, send = self.rows, self.model.send
        row, item, place = self._sites_in_batch(self._writing(Record.HEADS), rows.positions)
        if len(row):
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
            (tiles,) = self.visibility.tiles(self.batch.nodes[[place]], self.alive)
            mask = self.visibility.mask(tiles, rule, self.layer).to(keys.device)
            by_key = weights(query[None, [place]], keys[tiles.keys.to(keys.device)], mask, scoring)[0, :, 0]
            item = np.flatnonzero(rows.read_positions[row] != NONE)
            is_at = self.visibility.position[tiles.keys] == self.model.send(rows.read_positions[row, item, None])
            vectors = is_at.float() @ by_key.T.to(is_at.device)  # [position, head]
            self.reads[Record.ATTENTION, self.layer].append(Read(np.full(len(item), row), item, vectors))


def _take(tensor: Tensor, index: Tensor) -> Tensor:
    """`tensor[index]`, by whole rows, which is several times quicker on a CPU."""
    return tensor.index_select(0, index.flatten()).unflatten(0, index.shape)
