"""Take a forest through the model, one block at a time for all of its nodes.

Only one block's keys and values exist at any moment, so there is no cache to copy or to corrupt.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.attention import Scoring, SentTiles, Visibility, attend, by_query_head, mixed, weights
from bindlib.engine.forest import grow
from bindlib.engine.interface import MaskRule, attending
from bindlib.engine.limits import require_all_heads, scoring_of
from bindlib.engine.model import Call, Model, StopForward
from bindlib.engine.rows import INPUTS, NONE, OF_HEADS, Record, Rows
from bindlib.engine.submodules import find_submodules
from bindlib.engine.tiles import Batch, cover, split, stages
from bindlib.engine.writes import Bank, Place, Read, among, standing_writes, writes_of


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
        self.writes = standing_writes(rows, self.forest.position)
        for place, writes in writes_of(rows, self.forest.nodes).items():
            self.writes.setdefault(place, []).extend(writes)
        self.reads: dict[Place, list[Read]] = defaultdict(list)
        reading = rows.record != Record.LOGITS
        self.read_places = set(zip(rows.record[reading].tolist(), rows.read_layer[reading].tolist(), strict=True))
        self.births = set(
            np.unique(self.forest.birth[self.forest.n_clean :]).tolist()
        )  # the layers at which branches start

    def run(self, bank: Bank) -> Tensor:
        """Fill `reads`, and return the last block's output for each row that records logits."""
        model, forest, rows = self.model, self.forest, self.rows
        self.bank, self.visibility = bank, Visibility(model, forest, rows)
        submodules = {site: find_submodules(model, rows.module(site), some) for site, some in rows.submodules.items()}
        embedded = [self._calls(part)[0] for part in split(np.arange(forest.n_clean), self.batch_tokens)]
        hidden = torch.cat(embedded)[model.send(forest.twin)]  # [node, width]
        batches: list[SentBatch] = []
        for layer, stage in enumerate(self.stages):
            self.layer, self.keys_and_values = layer, []
            self._enter_block(hidden)
            if not layer or stage is not self.stages[layer - 1]:
                batches = list(map(self._sent, stage.batches))
            with attending(model.configs, self._attend), ExitStack() as hooks:
                for site in (site for site in submodules if layer in submodules[site]):
                    hooks.enter_context(submodules[site][layer].editing(partial(self._touch_batch, site)))
                for batch in batches:
                    self.batch = batch
                    with suppress(StopForward):
                        output = model.run_block(layer, batch.calls[layer], hidden.index_select(0, batch.index))
                        hidden.index_copy_(0, batch.index, output.to(hidden.device))
        self.layer = len(model.blocks)
        self._enter_block(hidden)  # the last block's output is read as the input of one more
        answering = np.flatnonzero(rows.record == Record.LOGITS)
        return hidden[model.send(forest.nodes(answering, rows.last[answering]))]

    def _calls(self, nodes: np.ndarray) -> tuple[Tensor, list[Call]]:
        send, forest = self.model.send, self.forest
        return self.model.calls(send(forest.token[nodes]), send(forest.position[nodes]))

    def _sent(self, batch: Batch) -> SentBatch:
        tiles = None if batch.tiles is None else [self.visibility.sent(tiles, batch.nodes) for tiles in batch.tiles]
        return SentBatch(batch.nodes, self.model.send(batch.nodes), self._calls(batch.nodes)[1], tiles)

    def _enter_block(self, hidden: Tensor) -> None:
        """Start this layer's branches, then edit and read its states."""
        forest, send = self.forest, self.model.send
        if self.layer in self.births:
            born = forest.n_clean + np.flatnonzero(forest.birth[forest.n_clean :] == self.layer)
            hidden[send(born)] = hidden[send(forest.twin[born])]
        self._touch(Record.STATES, hidden)

    def _touches(self, *sites: int) -> bool:
        return any((site, self.layer) in places for site in sites for places in (self.writes, self.read_places))

    def _touch_batch(self, site: int, states: Tensor) -> None:
        self._touch(site, states, self.batch.nodes)

    def _touch(self, site: int, states: Tensor, held: np.ndarray | None = None) -> None:
        """Edit a site of the running block, then read it. `states` are of the nodes `held`, or else of all."""
        for write in self.writes.get((site, self.layer), ()):
            write.apply(self.model, self.bank, states, held)
        if (site, self.layer) in self.read_places:
            row, item, nodes = self._read_nodes(site, self.rows.read_positions)
            here, places = (slice(None), nodes) if held is None else among(nodes, held)
            vectors = states[self.model.send(places).to(states.device)].flatten(1).to(self.model.device)
            self.reads[site, self.layer].append(Read(row[here], item[here], vectors))

    def _read_nodes(self, record: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chosen = (self.rows.record == record) & (self.rows.read_layer == self.layer)
        row, item = np.nonzero(chosen[:, None] & (positions != NONE))
        return row, item, self.forest.nodes(row, positions[row, item])

    def _attend(
        self, _: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: MaskRule, **arguments: Any
    ) -> tuple[Tensor, None]:
        """Called by the running block. Keys arrive after the rotary embedding, so they can be shared."""
        scoring, device = scoring_of(self.model, query, attention_mask, arguments), query.device
        query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))  # [token, head, width]
        if self._touches(*OF_HEADS):
            require_all_heads(self.model, self.layer, query.shape[1])
        if self._touches(*INPUTS):
            query, key, value = by_query_head((query, key, value))
            for site, part in zip(INPUTS, (query, key, value), strict=True):
                self._touch_batch(site, part)
        if not self.keys_and_values:
            self.keys_and_values = [part.new_zeros(len(self.forest) + 1, *part.shape[1:]) for part in (key, value)]
        keys, values = self.keys_and_values
        index = self.batch.index.to(device)
        keys[index], values[index] = key, value
        if self.batch.tiles is None:
            raise StopForward

        output = value.new_empty(*query.shape[:2], value.shape[2])
        pattern = self._pattern(query, attention_mask, scoring) if self._touches(Record.PATTERN) else None
        for places, seen, mask in self._tiles(attention_mask, device):
            if pattern is None:
                output[places] = attend(_take(query, places), _take(keys, seen), _take(values, seen), mask, scoring)
            else:
                by_key = _take(pattern, places).transpose(1, 2).gather(3, self._key_positions(seen, mask, query))
                output[places] = mixed(by_key * mask[:, None], _take(values, seen))
        self._touch_batch(Record.HEADS, output)
        if (Record.ATTENTION, self.layer) in self.read_places:
            self._read_attention(query, keys, attention_mask, scoring)
        return output[None], None

    def _tiles(self, rule: MaskRule, device: torch.device) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Of the running batch: the queries' places in it, the keys' nodes, and which query sees which key."""
        for tiles in self.batch.tiles or ():
            mask = self.visibility.mask(tiles, rule, self.layer)
            yield tiles.places.to(device), tiles.keys.to(device), mask.to(device)

    def _pattern(self, query: Tensor, rule: MaskRule, scoring: Scoring) -> Tensor:
        """[token, head, position of the key], after its edits. A query sees at most one key at each position."""
        pattern = query.new_zeros(*query.shape[:2], self.forest.paths.shape[1], dtype=torch.float32)
        for places, seen, mask in self._tiles(rule, query.device):
            by_key = weights(_take(query, places), _take(self.keys_and_values[0], seen), mask, scoring)
            by_position = by_key.new_zeros(*by_key.shape[:3], pattern.shape[2])
            pattern[places] = by_position.scatter_add_(3, self._key_positions(seen, mask, query), by_key).transpose(
                1, 2
            )
        self._touch_batch(Record.PATTERN, pattern)
        return pattern

    def _key_positions(self, seen: Tensor, mask: Tensor, query: Tensor) -> Tensor:
        """[tile, head, query, key]"""
        positions = self.visibility.position.to(seen.device)[seen]
        return positions[:, None, None].expand(-1, query.shape[1], mask.shape[1], -1)

    def _read_attention(self, query: Tensor, keys: Tensor, rule: MaskRule, scoring: Scoring) -> None:
        rows = self.rows
        reading, _, nodes = self._read_nodes(Record.ATTENTION, rows.last[:, None])
        here, places = among(nodes, self.batch.nodes)
        for row, place in zip(reading[here], places, strict=True):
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
