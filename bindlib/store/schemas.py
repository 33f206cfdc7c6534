"""The two tables in which designs, the engine and analysis meet: prompts, and interventions on them.

Groups, layers and token positions count from 0. A negative position counts from the prompt's end.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

_INT = pa.int32()
_INTS = pa.list_(_INT)
_FLOATS = pa.list_(pa.float32())

PROMPTS_PER_REPLICATE = 1_000_000  # prompt_id = replicate * this + the prompt's row

PROMPTS = pa.schema(
    {
        "replicate": _INT,
        "prompt_id": pa.int64(),
        "text": pa.string(),
        "token_ids": _INTS,
        "groups": pa.list_(pa.list_(pa.string())),  # n lists of m entities, as written
        "query_group": _INT,
        "candidate_ids": _INTS,  # the scored token of each group's target
        # The engine adds each original's clean run. A counterfactual never runs to its end.
        "clean_logits": _FLOATS,
        "correct": pa.bool_(),
        "clean_mass": pa.float32(),
        "clean_top_token": _INT,
    }
)

MODULE, CUT, TO, TIMES = "module:", "cut", "to:", "times:"
BY_HEAD = ("heads", "query", "key", "value", "pattern")  # the sites that have a part for each query head

EDITS = pa.schema(
    {
        # "residual": block `layer`'s input. "heads": the outputs of `heads`, or of all. "query", "key", "value": what
        # those heads' attention is given. "pattern": their weights from each of `positions` to every token.
        # "module:" and a name: the output of that submodule.
        # "times:" and a site: it is multiplied by the one number in `vectors`.
        # "cut": in that block, none of `positions` attends to any of `cut_keys`.
        # "to:" and a site: the end of a path. The row's other edits are made in a run in which all heads keep their
        # outputs, and only these sites are taken from that run into the row's own. "to:logits", at the position -1,
        # is the only end of its row.
        "site": pa.string(),
        "layer": _INT,
        "heads": _INTS,
        "positions": _INTS,
        # What is written: the row's counterfactual's states at `source_positions`, or else `vectors`, which lists one
        # for each position, one for all, or none for zero.
        "source_positions": _INTS,
        "vectors": pa.list_(_FLOATS),
        "adds": pa.bool_(),  # to what is there, in place of replacing it
        "basis": pa.list_(_FLOATS),  # orthonormal vectors; if set, only what lies in their span changes
        "cut_keys": _INTS,
    }
)

PATCHES = pa.schema(
    {
        "replicate": _INT,
        "condition": pa.string(),  # the design's own label
        "original_id": pa.int64(),
        # Write, if there is a counterfactual: its states at `source_positions` replace the original's at
        # `positions`. The states are block `layer`'s input, or, if `heads` is set, those heads' outputs.
        "counterfactual_id": pa.int64(),
        "layer": _INT,
        "heads": _INTS,
        "source_positions": _INTS,
        "positions": _INTS,
        # Cut, if set: in blocks cut_from ≤ b < cut_to, none of `cut_queries` attends to any of `cut_keys`.
        "cut_queries": _INTS,
        "cut_keys": _INTS,
        "cut_from": _INT,
        "cut_to": _INT,
        "edits": pa.list_(pa.struct(EDITS)),  # any number of further ones, which take effect in their order
        # Read. "logits" or "log_probabilities": the candidates' and those of `extra_ids`. "divergences": the latter,
        # and as `values` KL(original ‖ row) and KL(counterfactual ‖ row) over the whole vocabulary.
        # "states": block `read_layer`'s input at `read_positions`, or the last block's output if it is one more.
        # The name of any other site: that site there. "attention": that block's weights from the last token to those.
        "record": pa.string(),
        "extra_ids": _INTS,
        "read_layer": _INT,
        "read_positions": _INTS,
        # The group that each mechanism predicts, and the one that the original asks about.
        "i_p": _INT,
        "i_l": _INT,
        "i_r": _INT,
        "i_query": _INT,
        # The engine adds the rest.
        "logits": _FLOATS,  # one per group of the original
        "extra_logits": _FLOATS,
        "values": _FLOATS,  # vectors [position, width] or attention [head, position], flattened
        "mass": pa.float32(),  # the candidates' share of the whole vocabulary, on a sample of rows
        "top_token": _INT,
    }
)


class Replicate(NamedTuple):
    """One independent draw of a design: the unit of storage, of sharding and of intervals."""

    prompts: pa.Table
    patches: pa.Table


def as_edits(edits: pa.Table, counts: Sequence[int] | np.ndarray) -> pa.Array:
    """The column `edits` of rows that have so many of these each."""
    listed = pa.StructArray.from_arrays([column.combine_chunks() for column in edits.columns], fields=list(EDITS))
    return pa.ListArray.from_arrays(np.r_[0, np.cumsum(counts, dtype=np.int32)], listed)


def digest_of_draw(replicate: Replicate) -> str:
    """Of all that a design has drawn, whether or not the engine has added its results."""
    prompts = replicate.prompts.select(PROMPTS.names[: PROMPTS.names.index("clean_logits")])
    patches = replicate.patches.select(PATCHES.names[: PATCHES.names.index("logits")])
    drawn = prompts.to_pydict(), patches.to_pydict()
    return hashlib.sha256(json.dumps(drawn).encode()).hexdigest()[:12]


def build_table(schema: pa.Schema, rows: int, /, **columns: Any) -> pa.Table:
    """A table from arrays, lists, scalars and tuples; the last two repeat, and other columns are null."""
    empty = pa.table([pa.nulls(rows, column.type) for column in schema], schema=schema)
    return with_columns(empty, **columns)


def with_columns(table: pa.Table, /, **columns: Any) -> pa.Table:
    for name, values in columns.items():
        column = table.schema.field(name)
        table = table.set_column(table.schema.get_field_index(name), column, _array(values, column.type, len(table)))
    return table


def _array(values: Any, kind: pa.DataType, rows: int) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.cast(kind)
    if isinstance(values, np.ndarray) and values.ndim == 2:
        offsets = np.arange(rows + 1) * values.shape[1]
        return pa.ListArray.from_arrays(offsets, pa.array(values.ravel(), kind.value_type), kind)
    if isinstance(values, np.ndarray | list):
        return pa.array(values, kind)
    return pa.repeat(pa.scalar(values, kind), rows)


def matrix(column: pa.ChunkedArray | pa.Array, fill: float = -1) -> np.ndarray:
    """A column of lists as [row, item], with short and null rows filled."""
    lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    flat = lists.flatten().to_numpy()
    padded = np.full((len(lists), lengths.max(initial=0)), fill, flat.dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = flat
    return padded
