"""The usual patches, and the same with attention to the target at i_R cut from the patched layer up."""

from dataclasses import replace

import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Size
from bindlib.designs.rebind import Pairs, patches, patches_cost, rebinding
from bindlib.store.schemas import with_columns
from bindlib.store.specs import from_the_end


def _with_cuts(builder: Builder, pairs: Pairs) -> pa.Table:
    dataset, offsets = builder.dataset, builder.dataset.prompting.offsets
    targets = [builder.target_tokens(*pair) for pair in zip(pairs.original, pairs.i_r, strict=True)]
    blind = from_the_end([-1, *offsets])  # any token that is patched could follow a pointer
    rows = builder.rows(**pairs._asdict(), condition="cut", positions=offsets, source_positions=offsets)
    cut = with_columns(rows, cut_queries=blind, cut_keys=targets, cut_to=dataset.n_layers)
    cuts = [with_columns(cut, layer=layer, cut_from=layer) for layer in dataset.layers]
    return pa.concat_tables([patches(builder, pairs), *cuts])


def _cost(size: Size, pairs: Cost) -> Cost:
    return patches_cost(size, replace(pairs, rows=2 * pairs.rows))


KINDS = rebinding(_with_cuts, _cost, version_with_offsets=2)
