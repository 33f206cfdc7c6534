"""The fast executor: read the counterfactuals up to their layers, then run the originals and their branches."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.cache_pass import CachePass
from bindlib.engine.forest import packs
from bindlib.engine.forest_pass import ForestPass
from bindlib.engine.model import Model
from bindlib.engine.rows import NONE, Readings, Record, Rows, blank_readings
from bindlib.engine.writes import Bank, Place

_BATCHES_PER_PACK = 32  # a pack's states are all in memory at once
_TOKENS_PER_FULL_ROW = 16  # a row of the whole vocabulary takes the memory of about this many tokens


Passes = list[tuple[np.ndarray, ForestPass | CachePass]]  # each with the rows that it answers


class Plan:
    """All that can be worked out for some rows without the model's device. It runs once."""

    def __init__(self, model: Model, tokens: np.ndarray, rows: Rows, batch_tokens: int) -> None:
        self.model, self.rows, self.batch_tokens = model, rows, batch_tokens
        kind = ForestPass if model.findings.is_separable else CachePass

        def passes(some: Rows) -> Passes:
            parts = packs(tokens, some, batch_tokens * _BATCHES_PER_PACK) if len(some) else []
            return [(pack, kind(model, tokens, some[pack], batch_tokens)) for pack in parts]

        self.sources, self.source_of = _sources(tokens, rows, len(model.blocks))
        self.counterfactuals, self.originals = passes(self.sources), passes(rows)

    def run(self) -> Readings:
        rows, bank, readings = self.rows, self._bank(), blank_readings(self.rows)
        while self.originals:  # so that a finished pass is freed
            pack, current = self.originals.pop(0)
            hidden = current.run(replace(bank, slots=bank.slots[pack]))
            _score(self.model, hidden, rows, pack[rows.record[pack] == Record.LOGITS], readings, self.batch_tokens)
            for (record, _), reads in current.reads.items():
                row, item = (np.concatenate([getattr(read, name) for read in reads]) for name in ("row", "item"))
                order, vectors = np.lexsort((item, row)), torch.cat([read.vectors for read in reads]).float().cpu()
                owners, starts = np.unique(row[order], return_index=True)
                for owner, values in zip(pack[owners], np.split(vectors.numpy()[order], starts[1:]), strict=True):
                    readings.values[owner] = values.T if record == Record.ATTENTION else values
        return readings

    def _bank(self) -> Bank:
        parts: dict[Place, list[Tensor]] = defaultdict(list)
        slot_of = np.full(len(self.sources) + 1, NONE)  # the last is that of no source
        while self.counterfactuals:
            pack, current = self.counterfactuals.pop(0)
            current.run(Bank({}, slot_of[:0]))
            for kind, reads in current.reads.items():
                for read in reads:
                    slot_of[pack[read.row]] = sum(map(len, parts[kind])) + np.arange(len(read.row))
                    parts[kind].append(read.vectors)
        return Bank({kind: torch.cat(vectors) for kind, vectors in parts.items()}, slot_of[self.source_of])


def run_fast(model: Model, tokens: np.ndarray, rows: Rows, batch_tokens: int) -> Readings:
    return Plan(model, tokens, rows, batch_tokens).run()


def _sources(tokens: np.ndarray, rows: Rows, n_layers: int) -> tuple[Rows, np.ndarray]:
    """A row that reads each distinct (counterfactual, position, layer, site); and which of them each item writes."""
    items = np.nonzero(rows.source_positions != NONE)
    row, edit, _ = items
    shape = (*tokens.shape, n_layers, Record.SUBMODULE + len(rows.modules))
    wanted = rows.source[row], rows.source_positions[items], rows.layer[row, edit], rows.site[row, edit]
    distinct, sample, which = np.unique(np.ravel_multi_index(wanted, shape), return_index=True, return_inverse=True)
    prompt, position, layer, record = np.unravel_index(distinct, shape)
    source_of = np.full(rows.source_positions.shape, NONE)
    source_of[items] = which
    sources = replace(
        rows.unedited[row[sample]],
        prompt=prompt,
        last=(tokens != NONE).sum(axis=1)[prompt] - 1,
        record=record,
        read_layer=layer,
        read_positions=position[:, None],
    )
    return sources, source_of


def _score(model: Model, hidden: Tensor, rows: Rows, which: np.ndarray, into: Readings, batch_tokens: int) -> None:
    """Only the scored rows of the head are computed, except for log-probabilities and the rows that are diagnosed."""
    if not len(which):
        return
    scored = rows.scored[which]
    vocabulary = np.flatnonzero(np.bincount(scored[scored != NONE]))
    logits = torch.cat([model.read_out(part, model.send(vocabulary)) for part in hidden.split(batch_tokens)])
    logits = logits.gather(1, model.send(np.searchsorted(vocabulary, scored)))
    into.logits[which] = np.where(scored != NONE, logits.cpu().numpy(), np.nan)

    in_full, size = (
        np.flatnonzero((rows.diagnose | rows.normalized)[which]),
        max(1, batch_tokens // _TOKENS_PER_FULL_ROW),
    )
    for start in range(0, len(in_full), size):
        row = which[part := in_full[start : start + size]]
        with model.unrounded(model.send(vocabulary)):  # as the scored logits are, or a share could exceed 1
            whole = model.read_out(hidden[model.send(part)])
        into.logits[row] -= np.where(rows.normalized[row], whole.logsumexp(1).cpu().numpy(), 0)[:, None]
        shares = whole.softmax(1).gather(1, model.send(rows.candidates[row].clip(0)).long()).cpu().numpy()
        into.mass[row] = shares.sum(axis=1, where=rows.candidates[row] != NONE)
        into.top_token[row] = np.where(rows.diagnose[row], whole.argmax(1).cpu().numpy(), NONE)
