"""Which heads carry each mechanism: patch one head's output at the last token, in the blocks around ℓ."""

from dataclasses import replace

import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.designs.rebind import cross, cross_cost
from bindlib.store.schemas import with_columns


def heads(builder: Builder) -> pa.Table:
    """Per block, condition "head" patches each head alone, and "attention" records where all of them look.

    Attention is read under the usual patch at ℓ, or at the block's own input if that comes first. It goes
    to the last token of each group's target, so `values` is [head, group].
    """
    dataset, pairs = builder.dataset, cross(builder)
    rows = builder.rows(**pairs._asdict(), condition="head", positions=(-1,), source_positions=(-1,))
    targets = [[builder.target_tokens(prompt, group)[-1] for group in range(builder.n)] for prompt in pairs.original]
    looking = with_columns(rows, condition="attention", record="attention", read_positions=targets)
    tables = []
    for block in dataset.layers:
        tables += [with_columns(rows, layer=block, heads=(head,)) for head in range(dataset.n_heads)]
        patched = block if dataset.layer is None else min(block, dataset.layer)
        tables.append(with_columns(looking, layer=patched, read_layer=block))
    return pa.concat_tables(tables)


def _cost(size: Size) -> Cost:
    pairs = cross_cost(size)
    rows = pairs.rows * size.layers * (size.n_heads + 1)
    return replace(pairs, rows=rows, tokens=pairs.tokens + rows * size.above, floats=2 * size.n)


KINDS = [Kind("heads", heads, _cost, uses_offsets=False)]
