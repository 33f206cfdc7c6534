"""Unpatched questions about every group, on words that no search has seen."""

from collections.abc import Sequence

import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size


def questions(
    builder: Builder, half: int | None = 1, contexts: int | None = None, groups: Sequence[int] = ()
) -> pa.Table:
    """Each context has words of its own, and is asked about the `groups`, or else about all."""
    n, asked = builder.n, []
    for _ in range(contexts or builder.contexts):
        keys, targets = builder.draw(n + 1) if half is None else builder.draw_half(half)
        context = builder.context(keys[:n], targets[:n])
        asked += [builder.ask(context, group) for group in groups or range(n)]
    return builder.rows(asked)


def _cost(size: Size) -> Cost:
    rows = size.contexts * size.n
    return Cost(rows, rows, size.contexts * size.context + rows * size.question, size.length, passes=1)


# Its words are those of `binding_circuits`, so that the two share their search.
KINDS = [Kind("repair", questions, _cost, version="drawn", aligned=True)]
