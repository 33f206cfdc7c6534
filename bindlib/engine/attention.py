"""Attention over a forest's tiles: which node sees which, and the arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.forest import Forest
from bindlib.engine.interface import MaskRule
from bindlib.engine.model import Model
from bindlib.engine.rows import NONE, Rows
from bindlib.engine.tiles import Tiles
from bindlib.errors import BindlibError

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


class _Cuts:
    """The first cut of every row, or the second, and so on. A node has one of them, or the empty one at the end."""

    def __init__(self, model: Model, forest: Forest, rows: Rows, at: int) -> None:
        cutting = np.flatnonzero(rows.cuts[:, at])
        queries, keys = rows.cut_queries[cutting, at], rows.cut_keys[cutting, at]
        cut_of = np.full(len(forest), len(cutting))
        cut, item = np.nonzero(queries != NONE)
        cut_of[forest.nodes(cutting[cut], queries[cut, item])] = cut
        hides = np.zeros((len(cutting) + 1, forest.paths.shape[1]), bool)
        cut, item = np.nonzero(keys != NONE)
        hides[cut, keys[cut, item]] = True
        windows = np.c_[rows.cut_from[cutting, at], rows.cut_to[cutting, at]]
        self.layers = range(windows.min(), windows.max())
        self.cut_of, self.hides, self.windows = map(model.send, (cut_of, hides, np.r_[windows, [[0, 0]]]))

    def hidden(self, query: Tensor, key_position: Tensor, layer: int) -> Tensor:
        start, stop = self.windows[self.cut_of[query]].unbind(-1)
        return self.hides[self.cut_of[query], key_position] & (start <= layer) & (layer < stop)


class Visibility:
    """Which node sees which."""

    def __init__(self, model: Model, forest: Forest, rows: Rows) -> None:
        self.model = model
        self.position, self.end, self.anchor, self.root = (
            model.send(np.r_[column, 0]) for column in (forest.position, forest.end, forest.anchor, forest.root)
        )

        self.cuts = [_Cuts(model, forest, rows, at) for at in np.flatnonzero(rows.cuts.any(axis=0)).tolist()]
        # A token that may attend to itself has a key, and looking would make the host wait for the device.
        cutting = rows.cuts.any(axis=1)
        self.may_blind = any(map(_is_among, rows.cut_queries[cutting], rows.cut_keys[cutting]))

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
        for cuts in (cuts for cuts in self.cuts if layer in cuts.layers):
            seen = seen & ~cuts.hidden(query, self.position[key], layer)
            if self.may_blind:
                require_some_key(seen, layer)
        return seen


def require_some_key(seen: Tensor, layer: int) -> None:
    """[…, query, key]. With every key masked, softmax would give NaN, or spread over the future tokens too."""
    if not seen.any(-1).all():
        raise BindlibError(f"The cuts of a row leave a token nothing to attend to in layer {layer}. Cut fewer keys.")


def _is_among(queries: np.ndarray, keys: np.ndarray) -> bool:
    return bool(np.isin(queries[queries != NONE], keys).any())


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scoring: Scoring) -> Tensor:
    """Every tensor but the mask is [tile, token, head, width]."""
    if scoring.softcap is not None or scoring.sinks is not None:  # the fused kernels know neither
        return mixed(weights(queries, keys, mask, scoring), values)
    shared = keys.shape[2]
    output = torch.nn.functional.scaled_dot_product_attention(
        _fold(queries, shared),
        keys.transpose(1, 2),
        values.transpose(1, 2),
        attn_mask=mask.repeat(1, queries.shape[2] // shared, 1)[:, None],
        scale=scoring.scaling,
    )
    return _unfold(output, queries.shape[1])


def mixed(pattern: Tensor, values: Tensor) -> Tensor:
    """The heads' outputs, from weights [tile, head, query, key]."""
    folded = pattern.unflatten(1, (values.shape[2], -1)).flatten(2, 3)
    return _unfold(folded.to(values.dtype) @ values.transpose(1, 2), pattern.shape[2])


def by_query_head(parts: Sequence[Tensor]) -> list[Tensor]:
    """Copies of a query, a key and a value, [token, head, width], in which each query head has a key and a value."""
    return [part.repeat_interleave(parts[0].shape[1] // part.shape[1], dim=1) for part in parts]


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


def _unfold(output: Tensor, n_queries: int) -> Tensor:
    return output.unflatten(2, (-1, n_queries)).flatten(1, 2).transpose(1, 2)
