"""Let several replicates share their passes, so that a streamed model fetches its weights once for all of them."""

from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix

import pyarrow as pa
import pyarrow.compute as pc

from bindlib.engine.model import Model
from bindlib.store.schemas import Replicate, with_columns

_IDS = ("prompt_id", "original_id", "counterfactual_id")
_APART = 2**40  # more than any id
# Fetching a block takes as long as some 20 tokens through it on a CPU, and 20,000 on a GPU.
_TOKENS_A_PASS = {"cpu": 1_000, "cuda": 250_000}
_MOST = 256  # replicates; none is stored before all are done


def count_to_share(model: Model, one: Replicate) -> int:
    """How many replicates of this size should share a pass."""
    if not model.is_streamed:
        return 1
    prompts: list[list[int]] = [[], *sorted(one.prompts["token_ids"].to_pylist())]
    tokens = sum(len(ids) - len(commonprefix([before, ids])) for before, ids in pairwise(prompts))
    return min(_MOST, 1 + _TOKENS_A_PASS.get(model.device.type, _TOKENS_A_PASS["cpu"]) // tokens)


def joined(replicates: Sequence[Replicate]) -> Replicate:
    """Each one's ids are moved out of the others' way."""
    moved = [[_moved(table, at * _APART) for table in one] for at, one in enumerate(replicates)]
    return Replicate(*map(pa.concat_tables, zip(*moved, strict=True)))


def parted(done: Replicate, replicates: Sequence[Replicate]) -> list[Replicate]:
    """The results of `joined` replicates, for each of them."""
    parts, starts = [], [0, 0]
    for at, one in enumerate(replicates):
        tables = (whole.slice(start, len(own)) for whole, start, own in zip(done, starts, one, strict=True))
        parts.append(Replicate(*(_moved(table, -at * _APART) for table in tables)))
        starts = [start + len(own) for start, own in zip(starts, one, strict=True)]
    return parts


def _moved(table: pa.Table, by: int) -> pa.Table:
    return with_columns(table, **{name: pc.add(table[name], by) for name in _IDS if by and name in table.column_names})
