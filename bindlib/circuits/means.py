"""The mean states of the counterfactuals of each layout, which an edit with the source "mean" writes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from bindlib.circuits.questions import Chunk, Pairs, chunks_of
from bindlib.circuits.trials import prompt_table
from bindlib.designs.edits import Site
from bindlib.designs.placing import Means
from bindlib.store.schemas import PATCHES, Replicate

if TYPE_CHECKING:
    from bindlib.running.runner import Runner


def means_of(runner: "Runner", pairs: Pairs, numbers: Iterable[int], sites: Sequence[Site]) -> dict[int, Means]:
    """By layout, for those of some pairs. All pairs of a layout have the same positions, and each counts equally."""
    if not sites:
        return {}
    layouts = {pairs.layout[number] for number in numbers}
    read = sorted(number for layout in layouts for number in pairs.members[layout])
    if not (chunks := chunks_of([number for number in read if _within(pairs, number, sites)])):
        return {layout: {} for layout in layouts}
    means: dict[int, dict[tuple[str, int, int], np.ndarray]] = defaultdict(dict)
    for _, (_, done) in runner.compute(
        lambda at: _reading(pairs, chunks[at], sites), range(len(chunks)), f"{runner.name}, means", "chunks"
    ):
        listed = done.select(["replicate", "condition", "read_layer", "read_positions"]).to_pylist()
        for row, values in zip(listed, done["values"], strict=True):
            layout, positions = row["replicate"], row["read_positions"]
            vectors = values.values.to_numpy().reshape(len(positions), -1).astype(np.float64) / len(
                pairs.members[layout]
            )
            for position, vector in zip(positions, vectors, strict=True):
                key = row["condition"], row["read_layer"], position
                means[layout][key] = means[layout].get(key, 0) + vector
    return {layout: {key: mean.astype(np.float32) for key, mean in means.pop(layout, {}).items()} for layout in layouts}


def _within(pairs: Pairs, number: int, sites: Sequence[Site]) -> list[Site]:
    """Without those that only a longer layout has."""
    length = len(pairs.tokenized(number).prompts.original)
    return [site for site in sites if all(isinstance(one, str) or one < length for one in site.positions)]


def _reading(pairs: Pairs, chunk: Chunk, sites: Sequence[Site]) -> Replicate:
    """Rows that read the counterfactuals. `condition` names the site, and `replicate` the layout."""
    rows, own = [], list(map(pairs.tokenized, chunk))
    for at, (number, pair) in enumerate(zip(chunk, own, strict=True)):
        wanted: dict[tuple[str, int], set[int]] = defaultdict(set)
        for site in _within(pairs, number, sites):
            wanted[site.name, site.layer].update(pair.prompts.in_both(site.positions).values())
        for (name, layer), positions in wanted.items():
            read = {"record": record_of(name), "read_layer": layer, "read_positions": sorted(positions)}
            rows.append({"replicate": pairs.layout[number], "original_id": at, "condition": name, **read})
    prompts = prompt_table([(pair.both[1], pair.steps[()]) for pair in own])
    return Replicate(prompts, pa.Table.from_pylist(rows, PATCHES))


def record_of(site: str) -> str:
    return "states" if site == "residual" else site
