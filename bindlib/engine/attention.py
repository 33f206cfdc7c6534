"""Attention over a forest's tiles: which node sees which, and the arithmetic."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.forest import Forest
from bindlib.engine.interface import MaskRule
from bindlib.engine.model import Model
from bindlib.engine.rows import NONE, Rows
from bindlib.engine.tiles import Tiles

_KEPT_KEYS = 1024  # a wider mask is built anew in each block, or memory would grow with the square of a prompt's length


@dataclass(frozen=True)
class Scoring:
    """What a family asks of attention, beside its mask."""

    scaling: float
    softcap: float | None
    sinks: Tensor | None  # one more logit per head, which has no value


@dataclass(frozen=True)
class SentTiles:
    """`Tiles` on the device."""

    places: Tensor
    queries: Tensor  # [tile, query]: the nodes at those places
    keys: Tensor
    masks: dict[MaskRule, Tensor] = field(default_factory=dict)  # blocks of one kind share a rule


class Visibility:
    """Which node sees which."""

    def __init__(self, model: Model, forest: Forest, rows: Rows) -> None:
        self.model = model
        self.position, self.end, self.anchor, self.root = (
            model.send(np.r_[column, 0]) for column in (forest.position, forest.end, forest.anchor, forest.root)
        )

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

    def sent(self, tiles: Tiles, nodes: np.ndarray) -> SentTiles:
        send = self.model.send
        return SentTiles(send(tiles.places), send(nodes[tiles.places]), send(tiles.keys))

    def mask(self, tiles: SentTiles, rule: MaskRule, layer: int) -> Tensor:
        """[tile, query, key]"""
        query, key = tiles.queries[:, :, None], tiles.keys[:, None, :]
        if (seen := tiles.masks.get(rule)) is None:
            anchor = self.anchor[query]
            seen = ((key <= anchor) & (anchor < self.end[key])) | ((self.root[query] <= key) & (key <= query))
            seen &= rule.allows(self.position[query], self.position[key])
            if key.shape[2] <= _KEPT_KEYS:
                tiles.masks[rule] = seen
        if self.cuts:
            cut_of, hides, windows = self.cuts
            start, stop = windows[cut_of[query]].unbind(-1)
            seen = seen & ~(hides[cut_of[query], self.position[key]] & (start <= layer) & (layer < stop))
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
        scores = scores.div_(scoring.softcap).tanh_() * scoring.softcap  # a gradient needs the tanh as it is
    scores.masked_fill_(~mask[:, None], -torch.inf)
    if scoring.sinks is None:
        return scores.softmax(-1)
    sinks = scoring.sinks.float().view(1, -1, 1, 1).expand(*scores.shape[:3], 1)
    return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]


def _fold(queries: Tensor, shared: int) -> Tensor:
    """[tile, key head, its query heads × query, width], so that grouped heads need no copy of their keys."""
    return queries.transpose(1, 2).unflatten(1, (shared, -1)).flatten(2, 3)
