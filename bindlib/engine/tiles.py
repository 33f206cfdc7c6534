"""Cover a forest's nodes with tiles: neighbouring queries, with just the keys that they can see.

So many rows share one copy of their prompt's keys, and memory grows in step with a prompt's length. Tiles are padded to
a few shapes, so that many run in one call and a GPU compiles few kernels.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bindlib.engine.forest import Forest

_KEYS_PER_QUERY = 512  # tiles run together up to this many scores per token of the batch size
_WIDTHS = np.sort(np.outer([2, 3], 2 ** np.arange(4, 30)).ravel())  # 32, 48, 64, 96, …


class Tiles(NamedTuple):
    """Of one shape."""

    places: np.ndarray  # [tile, query]: where in the batch each query is; a short tile repeats its last
    keys: np.ndarray  # [tile, key]: nodes, padded with one that nothing sees


class Batch(NamedTuple):
    nodes: np.ndarray
    tiles: list[Tiles] | None  # None: only the keys and values are needed


class Stage(NamedTuple):
    """What runs in a block. Neighbouring blocks often share one."""

    alive: np.ndarray  # the nodes that have keys
    batches: list[Batch]


def stages(forest: Forest, n_layers: int, batch_tokens: int) -> list[Stage]:
    """For each block. Nodes that give only keys and values go first. Among the rest, ancestors come first."""
    found: list[Stage] = []
    before = None
    for layer in range(n_layers):
        born = forest.birth <= layer
        attended, running = now = born & (layer < forest.needed), born & (layer < forest.depth)
        if before is not None and np.array_equal(now, before):
            found.append(found[-1])
            continue
        alive, before = np.flatnonzero(attended | running), now
        batches = [Batch(nodes, None) for nodes in split(np.flatnonzero(attended & ~running), batch_tokens)]
        for nodes in split(np.flatnonzero(running), batch_tokens):
            batches.append(Batch(nodes, cover(forest, nodes, alive, batch_tokens)))
        found.append(Stage(alive, batches))
    return found


def split(nodes: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(nodes, -(-len(nodes) // size)) if len(nodes) else []


def cover(forest: Forest, nodes: np.ndarray, alive: np.ndarray, batch_tokens: int) -> list[Tiles]:
    size = 1 if len(nodes) == 1 else 2 ** int(np.clip(np.log2(forest.paths.shape[1] / 8), 6, 9))
    border = int(np.searchsorted(nodes, forest.n_clean))
    starts = np.r_[0:border:size, border : len(nodes) : size]
    stops, anchors = np.r_[starts[1:], len(nodes)], forest.anchor[nodes]
    lowest, highest = (ends.reduceat(anchors, starts).tolist() for ends in (np.minimum, np.maximum))
    own = np.searchsorted(alive, [forest.root[nodes[starts]], nodes[stops - 1] + 1]).T * (starts >= border)[:, None]

    by_width: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for tile, (first, last) in enumerate(own.tolist()):
        ancestors = (forest.end[: highest[tile] + 1] > lowest[tile]).nonzero()[0]
        keys = np.concatenate([ancestors, alive[first:last]])
        by_width[int(_WIDTHS[_WIDTHS.searchsorted(len(keys))])][tile] = keys

    places = np.minimum(starts[:, None] + np.arange(size), stops[:, None] - 1)
    found: list[Tiles] = []
    for width, alike in by_width.items():
        padded = np.full((len(alike), width), len(forest))
        for row, keys in zip(padded, alike.values(), strict=True):
            row[: len(keys)] = keys
        together = max(1, batch_tokens * _KEYS_PER_QUERY // (size * width))
        found += map(Tiles, split(places[list(alike)], together), split(padded, together))
    return found
