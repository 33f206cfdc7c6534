"""Attention over a forest. Neighbouring queries form a tile, which gathers just the keys that it can see.

So many rows share one copy of their prompt's keys, and memory grows in step with a prompt's length.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.forest import Forest
from bindlib.engine.interface import MaskRule
from bindlib.engine.model import Model
from bindlib.engine.rows import NONE, Rows

_KEY_STEP = 32  # tiles are padded to a multiple of this many keys, so that those alike run together
_KEYS_PER_QUERY = 512  # tiles run together up to this many scores per token of the batch size


@dataclass(frozen=True)
class Scoring:
    """What a family asks of attention, beside its mask."""

    scaling: float
    softcap: float | None
    sinks: Tensor | None  # one more logit per head, which has no value


@dataclass(frozen=True)
class Tiles:
    places: Tensor  # [tile, query]: where in the batch each query is
    queries: Tensor  # [tile, query]: its node
    keys: Tensor  # [tile, key]: nodes, padded with one that nothing sees


class Visibility:
    """Which node sees which."""

    def __init__(self, model: Model, forest: Forest, rows: Rows, batch_tokens: int) -> None:
        self.model, self.forest, self.batch_tokens = model, forest, batch_tokens
        self.position, self.end, self.anchor, self.root = (
            model.send(np.r_[column, 0]) for column in (forest.position, forest.end, forest.anchor, forest.root)
        )
        self.tile_size = int(np.clip(forest.paths.shape[1] // 8, 64, 512))

        # Each node has one of these cuts. The last is empty.
        cutting = np.flatnonzero(rows.cuts)
        cuts = rows[cutting]
        cut_of = np.full(len(forest), len(cuts))
        cut, item = np.nonzero(cuts.cut_queries != NONE)
        cut_of[forest.nodes(cutting[cut], cuts.cut_queries[cut, item])] = cut
        hides = np.zeros((len(cuts) + 1, forest.paths.shape[1]), bool)
        cut, item = np.nonzero(cuts.cut_keys != NONE)
        hides[cut, cuts.cut_keys[cut, item]] = True
        windows = np.r_[np.c_[cuts.cut_from, cuts.cut_to], [[0, 0]]]
        self.cuts = tuple(map(model.send, (cut_of, hides, windows))) if len(cuts) else None

    def tiles(self, nodes: np.ndarray, alive: np.ndarray, size: int | None = None) -> list[Tiles]:
        """Cover a batch of nodes. `alive` is all nodes that have keys in this block."""
        forest, size = self.forest, size or self.tile_size
        border = int(np.searchsorted(nodes, forest.n_clean))
        starts = [*range(0, border, size), *range(border, len(nodes), size)]
        alike: dict[tuple[int, int], list[tuple[np.ndarray, np.ndarray]]] = {}
        for start, stop in zip(starts, [*starts[1:], len(nodes)], strict=True):
            queries = nodes[start:stop]
            anchors = forest.anchor[queries]
            keys = np.flatnonzero(forest.end[: anchors.max() + 1] > anchors.min())
            if start >= border:
                low, high = np.searchsorted(alive, [forest.root[queries[0]], queries[-1] + 1])
                keys = np.concatenate([keys, alive[low:high]])
            padded = np.concatenate([keys, np.full(-len(keys) % _KEY_STEP, len(forest))])
            alike.setdefault((stop - start, len(padded)), []).append((np.arange(start, stop), padded))
        tiles = []
        for (height, width), group in alike.items():
            together = max(1, self.batch_tokens * _KEYS_PER_QUERY // (height * width))
            for start in range(0, len(group), together):
                places, keys = map(np.array, zip(*group[start : start + together], strict=True))
                tiles.append(Tiles(*map(self.model.send, (places, nodes[places], keys))))
        return tiles

    def mask(self, tiles: Tiles, rule: MaskRule, layer: int) -> Tensor:
        """[tile, query, key]"""
        query, key = tiles.queries[:, :, None], tiles.keys[:, None, :]
        anchor, key_position = self.anchor[query], self.position[key]
        seen = ((key <= anchor) & (anchor < self.end[key])) | ((self.root[query] <= key) & (key <= query))
        seen &= rule.allows(self.position[query], key_position)
        if self.cuts:
            cut_of, hides, windows = self.cuts
            start, stop = windows[cut_of[query]].unbind(-1)
            seen &= ~(hides[cut_of[query], key_position] & (start <= layer) & (layer < stop))
        return seen


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scoring: Scoring) -> Tensor:
    """Every tensor but the mask is [tile, token, head, width]."""
    if scoring.softcap is None and scoring.sinks is None:  # the fused kernels know neither
        shared = keys.shape[2]
        output = torch.nn.functional.scaled_dot_product_attention(
            _fold(queries, shared),
            keys.transpose(1, 2),
            values.transpose(1, 2),
            attn_mask=mask.repeat(1, queries.shape[2] // shared, 1)[:, None],
            scale=scoring.scaling,
        )
    else:
        folded = weights(queries, keys, mask, scoring).unflatten(1, (keys.shape[2], -1)).flatten(2, 3)
        output = folded.to(values.dtype) @ values.transpose(1, 2)
    return output.unflatten(2, (-1, queries.shape[1])).flatten(1, 2).transpose(1, 2)


def weights(queries: Tensor, keys: Tensor, mask: Tensor, scoring: Scoring) -> Tensor:
    """[tile, head, query, key], in float32: half-precision scores overflow."""
    scores = (_fold(queries, keys.shape[2]).float() * scoring.scaling) @ keys.permute(0, 2, 3, 1).float()
    scores = scores.unflatten(2, (-1, queries.shape[1])).flatten(1, 2)
    if scoring.softcap is not None:
        scores.div_(scoring.softcap).tanh_().mul_(scoring.softcap)
    scores.masked_fill_(~mask[:, None], -torch.inf)
    if scoring.sinks is None:
        return scores.softmax(-1)
    sinks = scoring.sinks.float().view(1, -1, 1, 1).expand(*scores.shape[:3], 1)
    return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]


def _fold(queries: Tensor, shared: int) -> Tensor:
    """[tile, key head, its query heads × query, width], so that grouped heads need no copy of their keys."""
    return queries.transpose(1, 2).unflatten(1, (shared, -1)).flatten(2, 3)
