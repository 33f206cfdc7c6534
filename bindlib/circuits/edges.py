"""The paths that could join a circuit's nodes. Along a path a token reaches only its own later layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bindlib.circuits.cells import Cell
from bindlib.designs.placing import Prompts


@dataclass(frozen=True)
class Edge:
    """Nodes are known by their numbers."""

    sender: int
    receiver: int | None  # None is the logits
    input: str  # "query", "key", "value", "mlp" or "logits"
    cell: Cell


def edges_between(nodes: Sequence[Cell], prompts: Sequence[Prompts]) -> list[Edge]:
    """Those that exist in any of the prompts.

    A head's key or value serves all its later positions. If it is a node at several, the first of them gets the edge.
    """
    tokens = [[set(one.in_original(node.site.positions)) for one in prompts] for node in nodes]

    def inputs(sender: int, receiver: int) -> Iterator[tuple[str, Cell]]:
        first, second, both = nodes[sender], nodes[receiver], list(zip(tokens[sender], tokens[receiver], strict=True))
        is_there, is_before = (
            any(one & other for one, other in both),
            any(min(one) <= max(other) for one, other in both),
        )
        if second.head is None:  # an MLP has no input but its token's, so a patch of its output is one of that
            if is_there and (first.layer, first.head is None) < (second.layer, True):
                yield "mlp", second
        elif first.layer < second.layer:
            if is_there:
                yield "query", replace(second, kind="query")
            if is_before:
                yield from ((kind, replace(second, kind=kind, position=first.position)) for kind in ("key", "value"))

    edges: dict[Cell, Edge] = {}
    for sender, node in enumerate(nodes):
        if any(len(one.original) - 1 in own for one, own in zip(prompts, tokens[sender], strict=True)):
            cell = replace(node, to="logits")
            edges[cell] = Edge(sender, None, "logits", cell)
        for receiver in range(len(nodes)):
            for name, end in inputs(sender, receiver):
                edges.setdefault(cell := replace(node, to=(end.site,)), Edge(sender, receiver, name, cell))
    return list(edges.values())
