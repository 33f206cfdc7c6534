"""A table of interventions as arrays, and the arrays that come back. Both executors work on these."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any

import numpy as np

from bindlib.engine.operations import Operation

NONE = -1  # an index that is absent, or that pads a row


class Record(IntEnum):
    """What can be read of a run. All but the first two are also the sites that can be edited."""

    LOGITS = 0
    ATTENTION = 1  # the last token's weights
    STATES = 2  # a block's input; one layer past the last block, that block's output
    HEADS = 3  # the heads' outputs
    QUERY = 4  # these three as attention is given them, so after any rotary embedding
    KEY = 5  # by query head, like the value, so a group's heads each have a copy
    VALUE = 6
    PATTERN = 7  # a token's weights, [head, position of the key]
    SUBMODULE = 8  # the output of the first of `Rows.modules`; the others have the numbers after it


INPUTS = (Record.QUERY, Record.KEY, Record.VALUE)  # of attention
OF_HEADS = (Record.HEADS, *INPUTS, Record.PATTERN)

_OF_EDITS = ("operation", "layer", "positions", "source_positions")
_OF_CUTS = ("cut_queries", "cut_keys", "cut_from", "cut_to")


@dataclass(frozen=True)
class Standing:
    """An edit that is made in every pass, a counterfactual's too, so that prompts still share their tokens."""

    operation: Operation
    layer: int
    positions: np.ndarray | None  # None is all

    def among(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of some tokens it edits, and which of its items each of those is."""
        if self.positions is None:
            return np.arange(len(positions)), np.zeros(len(positions), np.int64)
        tokens, items = np.nonzero(positions[:, None] == self.positions)
        return tokens, items


@dataclass(frozen=True)
class Rows:
    """The columns of `schemas.PATCHES`, with prompts as rows of a token matrix and positions from 0."""

    operations: tuple[Operation, ...]  # these three are shared by all rows
    modules: tuple[str, ...]
    standing: tuple[Standing, ...]  # at a site they come before a row's own edits

    prompt: np.ndarray
    last: np.ndarray  # the position of the prompt's last token
    source: np.ndarray  # the counterfactual

    operation: np.ndarray  # [row, edit]; edits of one site take effect in this order
    layer: np.ndarray  # [row, edit]
    positions: np.ndarray  # [row, edit, item]
    source_positions: np.ndarray  # [row, edit, item], if the edit reads the counterfactual

    cut_queries: np.ndarray  # [row, cut, item]
    cut_keys: np.ndarray  # [row, cut, item]
    cut_from: np.ndarray  # [row, cut]
    cut_to: np.ndarray  # [row, cut]

    record: np.ndarray
    read_layer: np.ndarray
    read_positions: np.ndarray
    candidates: np.ndarray
    extra_ids: np.ndarray
    diagnose: np.ndarray  # whether to compute the whole vocabulary too
    normalized: np.ndarray  # whether its logits become log-probabilities
    diverges: np.ndarray  # whether it reads its KL divergences too

    def __len__(self) -> int:
        return len(self.prompt)

    def __getitem__(self, index: np.ndarray) -> "Rows":
        arrays: dict[str, Any] = {name: getattr(self, name)[index] for name in _ARRAYS}
        return replace(self, **arrays)

    @staticmethod
    def joined(parts: list["Rows"]) -> "Rows":
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
        return replace(parts[0], **arrays)

    @property
    def unedited(self) -> "Rows":
        return replace(self, **{name: getattr(self, name)[:, :0] for name in (*_OF_EDITS, *_OF_CUTS)})

    def without(self, edits: np.ndarray) -> "Rows":
        """[row, edit] says which to leave out. The arrays keep their shapes."""
        arrays: dict[str, Any] = {name: getattr(self, name).copy() for name in _OF_EDITS}
        for array in arrays.values():
            array[edits] = NONE
        return replace(self, **arrays)

    @property
    def edits(self) -> np.ndarray:
        """[row, edit]: whether there is one."""
        return self.operation != NONE

    @property
    def site(self) -> np.ndarray:
        """[row, edit]: the `Record` that reads what is edited, or NONE."""
        return np.array([*(operation.site for operation in self.operations), NONE])[self.operation]

    @property
    def kind(self) -> np.ndarray:
        """[row, edit]: one number for the edits that take the same way through the engine, or NONE."""
        traits = [
            (one.site, one.adds, one.scales, one.vectors is None, one.basis is None, one.receives)
            for one in self.operations
        ]
        distinct = sorted(set(traits))
        return np.array([*map(distinct.index, traits), NONE])[self.operation]

    @property
    def receivers(self) -> np.ndarray:
        """[row, edit]: whether it is the end of a path."""
        return np.array([*(operation.receives for operation in self.operations), False])[self.operation]

    @property
    def is_path(self) -> np.ndarray:
        return np.asarray(self.receivers.any(axis=1))

    @property
    def cuts(self) -> np.ndarray:
        """[row, cut]: whether there is one."""
        return self.cut_from < self.cut_to

    @property
    def submodules(self) -> dict[int, list[int]]:
        """The blocks in which each submodule is edited or read, by its `Record`."""
        site = np.r_[self.site.ravel(), self.record, [edit.operation.site for edit in self.standing]]
        layer = np.r_[self.layer.ravel(), self.read_layer, [edit.layer for edit in self.standing]].astype(np.int64)
        sites = range(Record.SUBMODULE, Record.SUBMODULE + len(self.modules))
        return {one: np.unique(layer[site == one]).tolist() for one in sites}

    def module(self, site: int) -> str:
        return self.modules[site - Record.SUBMODULE]

    @property
    def scored(self) -> np.ndarray:
        return np.hstack([self.candidates, self.extra_ids])

    @property
    def first_touched(self) -> np.ndarray:
        """The first position that an edit or a cut changes; one past the last, if none."""
        return np.minimum.reduce([_least(self.positions), _least(self.cut_queries), self.last + 1])

    @property
    def first_layer(self) -> np.ndarray:
        """The first that an edit or a cut changes; more than any model has, if none."""
        return np.minimum(_least(self.layer), _least(self.cut_from))


_ARRAYS = [field.name for field in fields(Rows) if field.type is np.ndarray]


def _least(padded: np.ndarray) -> np.ndarray:
    return padded.min(axis=tuple(range(1, padded.ndim)), where=padded != NONE, initial=np.iinfo(np.int32).max)


@dataclass(frozen=True)
class Readings:
    """What was recorded, per row. What a row does not record is NaN, NONE or None."""

    logits: np.ndarray  # [row, item of `Rows.scored`]
    mass: np.ndarray
    top_token: np.ndarray
    values: list[np.ndarray | None]  # a site's vectors [position, width], attention [head, position], or divergences


def blank_readings(rows: Rows) -> Readings:
    logits, mass = np.full(rows.scored.shape, np.nan, np.float32), np.full(len(rows), np.nan, np.float32)
    return Readings(logits, mass, np.full(len(rows), NONE), [None] * len(rows))
