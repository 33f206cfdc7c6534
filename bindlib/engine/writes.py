"""Where in a pass the rows' edits write, and what they take from other runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.model import Model
from bindlib.engine.operations import Operation
from bindlib.engine.rows import NONE, Rows

Place = tuple[int, int]  # a site, as its `Record`, and a layer
Deposit = tuple[Place, np.ndarray, Tensor]  # some addresses, and a vector for each


def address(run: np.ndarray, position: np.ndarray) -> np.ndarray:
    """One number for a token of a run. A clean run has its prompt's number."""
    return (run.astype(np.int64) << 32) + position


@dataclass(frozen=True)
class Bank:
    """Vectors that earlier passes have read."""

    addresses: dict[Place, np.ndarray] = field(default_factory=dict)  # sorted
    values: dict[Place, Tensor] = field(default_factory=dict)

    def take(self, place: Place, addresses: np.ndarray) -> Tensor:
        values, slots = self.values[place], torch.from_numpy(np.searchsorted(self.addresses[place], addresses))
        return values.index_select(0, slots.to(values.device, non_blocking=values.is_cuda))

    def plus(self, deposits: Iterable[Deposit]) -> "Bank":
        parts: dict[Place, list[tuple[np.ndarray, Tensor]]] = defaultdict(list)
        for place, some, vectors in deposits:
            parts[place].append((some, vectors))
        addresses, values = dict(self.addresses), dict(self.values)
        while parts:
            place, new = parts.popitem()
            known, vectors = zip(*new, *([(addresses[place], values[place])] if place in values else []), strict=True)
            addresses[place], order = np.unique(np.concatenate(known), return_index=True)
            values[place] = torch.cat(vectors)[order]
        return Bank(addresses, values)


@dataclass(frozen=True)
class Read:
    """One recorded vector for each (row, item of its `read_positions`)."""

    row: np.ndarray
    item: np.ndarray
    vectors: Tensor


@dataclass(frozen=True)
class Write:
    """One operation at one layer, for each (row, item of its `positions`). No two of these share a node."""

    operation: Operation
    layer: int
    row: np.ndarray
    item: np.ndarray
    nodes: np.ndarray
    sources: np.ndarray  # the addresses of what it takes, if it takes any

    def apply(self, model: Model, bank: Bank, states: Tensor, held: np.ndarray | None = None) -> None:
        """`states` are of the sorted nodes `held`, or else of all."""
        here, places = (slice(None), self.nodes) if held is None else among(self.nodes, held)
        if len(places):
            operation, place = self.operation, (self.operation.site, self.layer)
            taken = bank.take(place, self.sources[here]) if operation.vectors is None else None
            operation.apply(states, model.send(places), self.item[here], taken)


def writes_of(rows: Rows, node_of: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> dict[Place, list[Write]]:
    """In the order in which they take effect. `node_of` gives the node of a row and a position."""
    row, edit, item = np.nonzero(rows.positions != NONE)
    keys = np.stack([rows.operation[row, edit], rows.layer[row, edit], edit])
    order, nodes = np.lexsort(keys), node_of(row, rows.positions[row, edit, item])
    sources, takes = np.full(rows.positions.shape, NONE), np.nonzero(rows.source_positions != NONE)
    sources[takes] = address(rows.source[takes[0]], rows.source_positions[takes])
    sources = sources[row, edit, item]
    writes = defaultdict(list)
    for part in np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1) if len(order) else []:
        number, layer, _ = keys[:, part[0]].tolist()
        operation = rows.operations[number]
        writes[operation.site, layer].append(Write(operation, layer, row[part], item[part], nodes[part], sources[part]))
    return dict(writes)


def standing_writes(rows: Rows, positions: np.ndarray) -> dict[Place, list[Write]]:
    """Of the edits that stand in every pass. `positions` has each node's."""
    writes = defaultdict(list)
    for edit in rows.standing:
        nodes, items = edit.among(positions)
        none = np.full(len(nodes), NONE)
        writes[edit.operation.site, edit.layer].append(Write(edit.operation, edit.layer, none, items, nodes, none))
    return dict(writes)


def among(nodes: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the nodes are among the sorted `held`, and at which places."""
    places = np.searchsorted(held, nodes).clip(max=len(held) - 1)
    here = held[places] == nodes
    return here, places[here]
