"""From a replicate's cost to what the reference engine would do, and to bytes on disk."""

from bindlib.designs.kind import Cost
from bindlib.store.specs import Design

_FILE_BYTES, _ROW_BYTES, _TOKEN_BYTES, _FLOAT_BYTES = 18_000, 16, 0.4, 4  # in compressed Parquet


def reference_tokens(cost: Cost) -> float:
    return cost.rows * cost.length * cost.passes


def replicate_bytes(design: Design, cost: Cost) -> float:
    row = _ROW_BYTES + _FLOAT_BYTES * (cost.floats or design.n_groups)
    return _FILE_BYTES + cost.prompts * cost.length * _TOKEN_BYTES + cost.rows * row
