"""The fast executor: read the counterfactuals up to their layers, then run the originals and their branches."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.forest import packs
from bindlib.engine.forest_pass import Bank, ForestPass
from bindlib.engine.model import Model
from bindlib.engine.rows import NONE, Readings, Record, Rows, blank_readings

_BATCHES_PER_PACK = 32  # a pack's states are all in memory at once
_TOKENS_PER_FULL_ROW = 16  # a row of the whole vocabulary takes the memory of about this many tokens


def run_fast(model: Model, tokens: np.ndarray, rows: Rows, batch_tokens: int) -> Readings:
    bank, readings = _read_counterfactuals(model, tokens, rows, batch_tokens), blank_readings(rows)
    for pack in packs(tokens, rows, batch_tokens * _BATCHES_PER_PACK):
        forest_pass = ForestPass(model, tokens, rows[pack], replace(bank, slots=bank.slots[pack]), batch_tokens)
        _score(model, forest_pass.run(), rows, pack[rows.record[pack] == Record.LOGITS], readings, batch_tokens)
        for (record, _), reads in forest_pass.reads.items():
            row, item = (np.concatenate([getattr(read, name) for read in reads]) for name in ("row", "item"))
            order, vectors = np.lexsort((item, row)), torch.cat([read.vectors for read in reads]).float().cpu().numpy()
            owners, starts = np.unique(row[order], return_index=True)
            for owner, values in zip(pack[owners], np.split(vectors[order], starts[1:]), strict=True):
                readings.values[owner] = values.T if record == Record.ATTENTION else values
    return readings


def _read_counterfactuals(model: Model, tokens: np.ndarray, rows: Rows, batch_tokens: int) -> Bank:
    """Each distinct (counterfactual, position, layer, site) is computed once, however many rows write it."""
    slots = np.full(rows.source_positions.shape, NONE)
    row, item = np.nonzero(rows.source_positions != NONE)
    if not len(row):
        return Bank({}, slots)
    record = rows.site[row]
    shape = (*tokens.shape, len(model.blocks), len(Record))
    wanted = np.ravel_multi_index((rows.source[row], rows.source_positions[row, item], rows.layer[row], record), shape)
    distinct, sample, which = np.unique(wanted, return_index=True, return_inverse=True)
    prompt, position, layer, record = np.unravel_index(distinct, shape)
    nothing = np.empty((len(distinct), 0), np.int64)
    sources = replace(
        rows[row[sample]],
        prompt=prompt,
        last=(tokens != NONE).sum(axis=1)[prompt] - 1,
        source=np.full(len(distinct), NONE),
        positions=nothing,
        cut_queries=nothing,
        record=record,
        read_layer=layer,
        read_positions=position[:, None],
    )

    parts: dict[tuple[Record, int], list[Tensor]] = defaultdict(list)
    slot_of = np.empty(len(sources), np.int64)
    for pack in packs(tokens, sources, batch_tokens * _BATCHES_PER_PACK):
        forest_pass = ForestPass(model, tokens, sources[pack], Bank({}, nothing), batch_tokens)
        forest_pass.run()
        for kind, reads in forest_pass.reads.items():
            for read in reads:
                slot_of[pack[read.row]] = sum(map(len, parts[kind])) + np.arange(len(read.row))
                parts[kind].append(read.vectors)
    slots[row, item] = slot_of[which]
    return Bank({kind: torch.cat(vectors) for kind, vectors in parts.items()}, slots)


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
        row, whole = which[part := in_full[start : start + size]], model.read_out(hidden[model.send(part)])
        into.logits[row] -= whole.logsumexp(1, keepdim=True).cpu().numpy() * rows.normalized[row, None]
        shares = whole.softmax(1).gather(1, model.send(rows.candidates[row].clip(0)).long()).cpu().numpy()
        into.mass[row] = shares.sum(axis=1, where=rows.candidates[row] != NONE)
        into.top_token[row] = np.where(rows.diagnose[row], whole.argmax(1).cpu().numpy(), NONE)
