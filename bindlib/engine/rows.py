"""A table of interventions as arrays, and the arrays that come back. Both executors work on these."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bindlib.errors import BindlibError
from bindlib.store.schemas import MODULE, matrix

NONE = -1  # an index that is absent, or that pads a row


class Record(IntEnum):
    LOGITS = 0
    STATES = 1
    ATTENTION = 2
    HEADS = 3  # the heads' outputs; like the next, this is read only for a patch
    SUBMODULE = 4  # the output of `Rows.module`


_RECORDS = {
    "logits": Record.LOGITS,
    "log_probabilities": Record.LOGITS,
    "states": Record.STATES,
    "attention": Record.ATTENTION,
}


@dataclass(frozen=True)
class Rows:
    """The columns of `schemas.PATCHES`, with prompts as rows of a token matrix and positions from 0."""

    prompt: np.ndarray
    last: np.ndarray  # the position of the prompt's last token
    source: np.ndarray  # the counterfactual
    layer: np.ndarray
    heads: np.ndarray
    source_positions: np.ndarray
    positions: np.ndarray
    cut_queries: np.ndarray
    cut_keys: np.ndarray
    cut_from: np.ndarray
    cut_to: np.ndarray
    record: np.ndarray
    read_layer: np.ndarray
    read_positions: np.ndarray
    candidates: np.ndarray
    extra_ids: np.ndarray
    diagnose: np.ndarray  # whether to compute the whole vocabulary too
    normalized: np.ndarray  # whether its logits become log-probabilities
    module: np.ndarray  # the name of the submodule that is patched, or ""; all rows have the same

    def __len__(self) -> int:
        return len(self.prompt)

    def __getitem__(self, index: np.ndarray) -> "Rows":
        return Rows(*(getattr(self, field.name)[index] for field in fields(self)))

    @staticmethod
    def joined(parts: list["Rows"]) -> "Rows":
        return Rows(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Rows)))

    @property
    def writes(self) -> np.ndarray:
        return self.source != NONE

    @property
    def site(self) -> np.ndarray:
        """What a row writes, as the `Record` that reads it; NONE if it writes nothing."""
        kinds = [~self.writes, self.module != "", (self.heads != NONE).any(axis=1)]
        return np.select(kinds, [NONE, Record.SUBMODULE, Record.HEADS], Record.STATES)

    @property
    def hooked_layers(self) -> list[int]:
        """The blocks whose submodule is written or read."""
        written, read = self.site == Record.SUBMODULE, self.record == Record.SUBMODULE
        return np.union1d(self.layer[written], self.read_layer[read]).tolist()

    @property
    def cuts(self) -> np.ndarray:
        has_edges = (self.cut_queries != NONE).any(axis=1) & (self.cut_keys != NONE).any(axis=1)
        return has_edges & (self.cut_from < self.cut_to)

    @property
    def scored(self) -> np.ndarray:
        return np.hstack([self.candidates, self.extra_ids])

    @property
    def first_touched(self) -> np.ndarray:
        """The first position that a write or a cut changes; one past the last, if none."""
        touched = np.hstack([self.positions, np.where(self.cuts[:, None], self.cut_queries, NONE)])
        first = touched.min(axis=1, where=touched != NONE, initial=np.iinfo(touched.dtype).max)
        return np.minimum(first, self.last + 1)


@dataclass(frozen=True)
class Readings:
    """What was recorded, per row. What a row does not record is NaN, NONE or None."""

    logits: np.ndarray  # [row, item of `Rows.scored`]
    mass: np.ndarray
    top_token: np.ndarray
    values: list[np.ndarray | None]  # states [position, hidden] or attention [head, position]


def blank_readings(rows: Rows) -> Readings:
    logits, mass = np.full(rows.scored.shape, np.nan, np.float32), np.full(len(rows), np.nan, np.float32)
    return Readings(logits, mass, np.full(len(rows), NONE), [None] * len(rows))


def parse(prompts: pa.Table, patches: pa.Table, diagnose: np.ndarray, n_layers: int) -> tuple[np.ndarray, Rows]:
    """The prompts' tokens as [prompt, position], sorted so that those that begin alike are neighbours."""
    tokens = matrix(prompts["token_ids"], NONE)
    as_bytes = (tokens + 1).astype(">u4").view(f"V{4 * tokens.shape[1]}").ravel()
    order = np.argsort(as_bytes, kind="stable")
    tokens, ids = tokens[order], prompts["prompt_id"].take(order)
    lengths = (tokens != NONE).sum(axis=1)

    def integers(column: pa.ChunkedArray) -> np.ndarray:
        return column.fill_null(NONE).to_numpy().astype(np.int64)

    def positions(name: str, prompt: np.ndarray) -> np.ndarray:
        absent, length = np.iinfo(np.int32).min, lengths[prompt, None]
        given = matrix(patches[name], absent).astype(np.int64)
        if ((given != absent) & ((given < -length) | (given >= length))).any():
            raise BindlibError(f"Some {name} lie outside a prompt of {length.min()} tokens. Check `offsets`.")
        return np.where(given == absent, NONE, given % length)

    prompt, source = (integers(pc.index_in(patches[name], ids)) for name in ("original_id", "counterfactual_id"))
    rows = Rows(
        prompt=prompt,
        last=lengths[prompt] - 1,
        source=source,
        heads=matrix(patches["heads"], NONE),
        source_positions=positions("source_positions", source),
        record=np.array([*_RECORDS.values(), NONE])[integers(pc.index_in(patches["record"], pa.array(_RECORDS)))],
        normalized=pc.equal(patches["record"], "log_probabilities").fill_null(False).to_numpy(),
        module=np.full(len(patches), patches[MODULE][0].as_py() if MODULE in patches.column_names else ""),
        candidates=matrix(prompts["candidate_ids"], NONE)[order][prompt],
        extra_ids=matrix(patches["extra_ids"], NONE),
        diagnose=diagnose,
        **{name: integers(patches[name]) for name in ("layer", "cut_from", "cut_to", "read_layer")},
        **{name: positions(name, prompt) for name in ("positions", "cut_queries", "cut_keys", "read_positions")},
    )
    _require_effective(rows, patches["counterfactual_id"].is_valid().to_numpy(), n_layers)
    return tokens, rows


def _require_effective(rows: Rows, has_counterfactual: np.ndarray, n_layers: int) -> None:
    """A patch that never fired would look like one that had no effect."""
    written, read = (rows.positions != NONE).sum(axis=1), (rows.source_positions != NONE).sum(axis=1)
    faults = {
        "names a prompt that is not in the table": (rows.prompt == NONE) | (rows.writes != has_counterfactual),
        "does not pair its positions with a counterfactual's": (written != read) | (rows.writes != (written > 0)),
        f"patches a layer outside 0 to {n_layers - 1}": rows.writes & ((rows.layer < 0) | (rows.layer >= n_layers)),
        "records nothing that is known": rows.record == NONE,
        f"reads a layer outside 0 to {n_layers - 1}": (rows.record != Record.LOGITS)
        & ((rows.read_layer < 0) | (rows.read_layer >= n_layers)),
    }
    for fault, where in faults.items():
        if where.any():
            raise BindlibError(f"Intervention {where.argmax()} {fault}.")
