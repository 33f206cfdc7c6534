"""Replace some nodes' outputs by their means, in the original and the counterfactual alike, and patch at ℓ as usual."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa

from bindlib.analysis.effects import MECHANISMS, label
from bindlib.circuits.cells import Cell
from bindlib.circuits.mechanisms import CHOOSING
from bindlib.designs.builder import Builder
from bindlib.designs.edits import Edit, Site
from bindlib.errors import NotApplicable
from bindlib.experiments.binding_circuits.design import PATCHED, UNPATCHED
from bindlib.store.runs import Run, as_matrix

if TYPE_CHECKING:
    from bindlib.running.further import Further

ACCURACY = "accuracy"
MEASURES = (*MECHANISMS, ACCURACY)
_ENTITIES = ("key", "target")
_CONTEXTS = 2  # behind a mean, each of which is asked every question

Where = tuple[str, int, str]  # a kind of site, a layer and a place
Means = dict[Where, tuple[list[int], np.ndarray]]  # the place's tokens, and [token, width] or one vector for all


def require_one_layout(run: Run) -> None:
    if (lengths := run.prompts["token_ids"].list.len()).n_unique() > 1:
        raise NotApplicable(
            f"An ablation needs prompts of one length, and these have {lengths.min()!s} to {lengths.max()!s} tokens. "
            "That happens if a context begins with an entity, so give the task an `introduction`."
        )


def means_of(further: "Further", cells: Sequence[Cell]) -> Means:
    """Of the choosing words. An entity's mean is over all groups, or it would keep the position."""
    wanted, means = sorted({_where(cell) for cell in cells}), Means()
    if not wanted:
        return means
    rows, n = further.run("circuit-means", partial(_reading, wanted), 1).patches, further.dataset.design.n_groups
    for at, where in enumerate(wanted):
        own = rows.filter(condition=str(at))
        positions = own["read_positions"][0].to_list()
        vectors = as_matrix(own["values"]).reshape(len(own), len(positions), -1).mean(axis=0)
        if where[2] in _ENTITIES:
            by_role = vectors.reshape(n, -1, vectors.shape[1]).mean(axis=0)
            vectors = by_role if len(by_role) == 1 else np.tile(by_role, (n, 1))
        means[where] = positions, vectors
    return means


def _reading(wanted: Sequence[Where], builder: Builder) -> pa.Table:
    n, contexts = builder.n, []
    for _ in range(_CONTEXTS):
        keys, targets = builder.draw_half(CHOOSING)
        context = builder.context(keys[:n], targets[:n])
        contexts.append([builder.ask(context, group) for group in range(n)])
    tables = []
    for at, (kind, layer, place) in enumerate(wanted):
        positions = tuple(sorted({token for prompt in contexts[0] for token in builder.marks(prompt)[place]}))
        prompts = [own[0] for own in contexts] if place in _ENTITIES else np.ravel(contexts)
        tables.append(builder.rows(prompts, condition=str(at), record=kind, read_layer=layer, read_positions=positions))
    return pa.concat_tables(tables)


def ablating(cells: Sequence[Cell], means: Means, n_heads: int) -> list[Edit]:
    """A node at an entity is ablated in every group, since the context cannot know which will be asked about."""
    edits = []
    for cell in sorted(cells, key=lambda cell: cell.name):
        positions, vectors = means[_where(cell)]
        own = vectors if cell.head is None else vectors.reshape(len(vectors), n_heads, -1)[:, cell.head]
        edits.append(Edit(Site(cell.kind, cell.layer, cell.head, positions), own))
    return edits


def _where(cell: Cell) -> Where:
    return cell.kind, cell.layer, str(cell.position)


def counts(run: Run) -> pl.DataFrame:
    """For each replicate, `measure` and `position`: the `hits` among the `rows`. A share's position is i_P."""
    rows = label(run.patches)
    patched, clean = rows.filter("distinct", condition=PATCHED), rows.filter(condition=UNPATCHED)
    parts = [
        patched.select("replicate", measure=pl.lit(name), position="i_p", hit=pl.col("effect") == name)
        for name in MECHANISMS
    ]
    is_right = pl.col("prediction") == pl.col("i_query")
    parts.append(clean.select("replicate", measure=pl.lit(ACCURACY), position="i_query", hit=is_right))
    keys = ["replicate", "measure", "position"]
    totals = {"hits": pl.sum("hit").cast(pl.Int64), "rows": pl.len().cast(pl.Int64)}
    return pl.concat(parts).group_by(keys).agg(**totals).sort(keys)
