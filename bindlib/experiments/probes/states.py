"""Read a `states` run one site and layer at a time, with only a few of them in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from bindlib.store.runs import Run, as_matrix
from bindlib.store.schemas import PROMPTS_PER_REPLICATE

BYTES_IN_MEMORY = 300 * 2**20


@dataclass(frozen=True)
class States:
    """The inputs of one block at one site, from every replicate."""

    site: str
    layer: int
    labels: pl.DataFrame  # replicate, context (within the replicate), position
    vectors: np.ndarray  # [row, hidden]


def states_of(run: Run) -> Iterator[States]:
    """The run is read again for each batch of sites and layers that fits in `BYTES_IN_MEMORY`."""
    places, size = _survey(run)
    batch = max(1, BYTES_IN_MEMORY // size)
    for start in range(0, len(places), batch):
        parts: dict[tuple[str, int], list[pl.DataFrame]] = {at: [] for at in places[start : start + batch]}
        for _, patches in run.replicates():
            for (site, layer), found in parts.items():
                rows = patches.filter(condition=site, read_layer=layer)
                # Copied, since a slice would keep the whole replicate alive.
                vectors = pl.Series(as_matrix(rows["values"]).copy())
                found.append(_labels(rows, run.spec.design.n_groups).with_columns(vectors=vectors))
        for site, layer in list(parts):
            table = pl.concat(parts.pop((site, layer)))
            yield States(site, layer, table.drop("vectors"), table["vectors"].to_numpy())


def _survey(run: Run) -> tuple[list[tuple[str, int]], int]:
    """The run's sites and layers, and the bytes that each takes."""
    _, patches = next(run.replicates())
    places = patches.select("condition", "read_layer").unique().sort(pl.all()).rows()
    return places, 4 * len(patches["values"][0]) * len(patches) // len(places) * len(run.sources)


def _labels(rows: pl.DataFrame, n: int) -> pl.DataFrame:
    context = pl.col("original_id") % PROMPTS_PER_REPLICATE // n
    return rows.select("replicate", context=context, position="i_p")
