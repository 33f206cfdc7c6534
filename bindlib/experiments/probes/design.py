"""The states of clean runs, at entities and at the last token."""

from dataclasses import replace

import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.designs.observe import clean_cost
from bindlib.store.schemas import with_columns


def states(builder: Builder) -> pa.Table:
    """Block inputs (§B), labelled by position in `i_p`.

    Condition "entity" reads the last token of a group's last entity; "last" reads the last token of a
    prompt that asks about the group. A context's n prompts have consecutive ids.
    """
    prompts, entity_ends = [], []
    for _ in range(builder.contexts):
        context = builder.context(*builder.draw(builder.n))
        asked = [builder.ask(context, group) for group in range(builder.n)]
        prompts += asked
        entity_ends += [builder.entity_tokens(asked[0], group, role=-1)[-1:] for group in range(builder.n)]
    groups = list(range(builder.n)) * builder.contexts
    sites = [
        builder.rows(prompts, condition=site, record="states", read_positions=positions, i_p=groups)
        for site, positions in (("entity", entity_ends), ("last", (-1,)))
    ]
    return pa.concat_tables(with_columns(rows, read_layer=layer) for layer in builder.dataset.layers for rows in sites)


def _cost(size: Size) -> Cost:
    prompts = clean_cost(size)
    return replace(prompts, rows=prompts.rows * 2 * size.layers, floats=size.hidden)


KINDS = [Kind("states", states, _cost, uses_offsets=False)]
