"""Where in a forest the rows' edits write, and what they take from the counterfactuals."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from bindlib.engine.forest import Forest
from bindlib.engine.model import Model
from bindlib.engine.operations import Operation
from bindlib.engine.rows import NONE, Rows

Place = tuple[int, int]  # a site, as its `Record`, and a layer


@dataclass(frozen=True)
class Bank:
    """The counterfactuals' vectors. An edit takes `values[site, layer][slots[row, edit, item]]`."""

    values: dict[Place, Tensor]
    slots: np.ndarray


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
    edit: int
    row: np.ndarray
    item: np.ndarray
    nodes: np.ndarray

    def apply(self, model: Model, bank: Bank, states: Tensor, held: np.ndarray | None = None) -> None:
        """`states` are of the sorted nodes `held`, or else of all."""
        here, places = (slice(None), self.nodes) if held is None else among(self.nodes, held)
        if len(places):
            item, taken = self.item[here], None
            if self.operation.vectors is None:
                slots = bank.slots[self.row[here], self.edit, item]
                taken = bank.values[self.operation.site, self.layer][model.send(slots)]
            self.operation.apply(states, model.send(places), item, taken)


def writes_of(forest: Forest, rows: Rows) -> dict[Place, list[Write]]:
    """In the order in which they take effect."""
    row, edit, item = np.nonzero(rows.positions != NONE)
    keys = np.stack([rows.operation[row, edit], rows.layer[row, edit], edit])
    order, nodes = np.lexsort(keys), forest.nodes(row, rows.positions[row, edit, item])
    writes = defaultdict(list)
    for part in np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1) if len(order) else []:
        number, layer, rank = keys[:, part[0]].tolist()
        operation = rows.operations[number]
        writes[operation.site, layer].append(Write(operation, layer, rank, row[part], item[part], nodes[part]))
    return dict(writes)


def among(nodes: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the nodes are among the sorted `held`, and at which places."""
    places = np.searchsorted(held, nodes).clip(max=len(held) - 1)
    here = held[places] == nodes
    return here, places[here]
