"""The fast executor: read what the edits take from clean runs, then run the originals and their branches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bindlib.engine.cache_pass import CachePass
from bindlib.engine.forest import packs
from bindlib.engine.forest_pass import ForestPass
from bindlib.engine.model import Model
from bindlib.engine.path_pass import PathPass
from bindlib.engine.reference import divergence
from bindlib.engine.rows import NONE, Readings, Record, Rows, blank_readings
from bindlib.engine.writes import Bank, Deposit, address

_BATCHES_PER_PACK = 32  # a pack's states are all in memory at once
_TOKENS_PER_FULL_ROW = 16  # a row of the whole vocabulary takes the memory of about this many tokens


class Plan:
    """All that can be worked out for some rows without the model's device. It runs once."""

    def __init__(self, model: Model, tokens: np.ndarray, rows: Rows, batch_tokens: int) -> None:
        self.model, self.rows, self.batch_tokens = model, rows, batch_tokens
        self.ends, self.output = (tokens != NONE).sum(axis=1) - 1, (Record.STATES, len(model.blocks))
        kind, budget = ForestPass if model.findings.is_separable else CachePass, batch_tokens * _BATCHES_PER_PACK

        def packed(some: Rows, which: np.ndarray) -> list[np.ndarray]:
            return [which[pack] for pack in packs(tokens, some[which], budget)] if len(which) else []

        # In its own run a path has only its receivers, which take from a run that is numbered after the prompts.
        is_path, to_logits = rows.is_path, (rows.layer == len(model.blocks)).any(axis=1)
        own = rows.without(is_path[:, None] & ~rows.receivers)
        self.run_of = np.where(is_path, len(tokens) + np.arange(len(rows)), rows.prompt)
        taken = np.where(is_path[:, None, None], own.positions, own.source_positions)
        own = replace(own, source=np.where(is_path, self.run_of, rows.source), source_positions=taken)

        def paths(pack: np.ndarray) -> PathPass | None:
            some = pack[is_path[pack]]
            return PathPass(model, tokens, rows[some], self.run_of[some], batch_tokens) if len(some) else None

        # A clean row is answered by the first passes, if its prompt runs in those and in no other.
        is_clean = (rows.first_touched > rows.last) & (rows.record == Record.LOGITS)
        runs_first = np.isin(rows.prompt, np.r_[rows.source, rows.prompt[is_path]])
        is_early = is_clean & runs_first & ~np.isin(rows.prompt, rows.prompt[~is_clean & ~to_logits])
        self.originals: list[tuple[np.ndarray, PathPass | None, ForestPass | CachePass | None]] = [
            *((pack, paths(pack), None) for pack in packed(own, np.flatnonzero(is_early | to_logits))),
            *(
                (pack, paths(pack), kind(model, tokens, own[pack], batch_tokens))
                for pack in packed(own, np.flatnonzero(~is_early & ~to_logits))
            ),
        ]
        finished = np.r_[rows.prompt[is_early | rows.diverges], rows.source[rows.diverges & (rows.source != NONE)]]
        self.sources = sources = self._reading(finished, [path for _, path, _ in self.originals if path])
        self.clean = [
            (pack, kind(model, tokens, sources[pack], batch_tokens))
            for pack in packed(sources, np.arange(len(sources)))
        ]

    def _reading(self, finished: np.ndarray, paths: list[PathPass]) -> Rows:
        """A row for each vector that is wanted of a clean run. `finished` prompts give their last block's output."""
        rows, items = self.rows, np.nonzero(self.rows.source_positions != NONE)
        row, edit, _ = items
        wanted: list[tuple[Any, ...]] = [
            (rows.source[row], rows.source_positions[items], rows.site[row, edit], rows.layer[row, edit]),
            (finished, self.ends[finished], *self.output),
            *(path.wanted for path in paths),
        ]
        shape = len(self.ends), self.ends.max() + 1, Record.SUBMODULE + len(rows.modules), len(self.model.blocks) + 1
        distinct = np.unique(np.concatenate([np.ravel_multi_index(some, shape) for some in wanted]))
        prompt, position, site, layer = np.unravel_index(distinct, shape)
        return replace(
            rows.unedited[np.zeros(len(prompt), np.int64)],
            prompt=prompt,
            last=self.ends[prompt],
            record=site,
            read_layer=layer,
            read_positions=position[:, None],
        )

    def run(self) -> Readings:
        rows, clean, readings = self.rows, Bank().plus(self._deposits()), blank_readings(self.rows)
        while self.originals:  # so that a finished pass is freed
            pack, path, current = self.originals.pop(0)
            bank = clean.plus(path.run(clean)) if path else clean
            if current is None:
                hidden = bank.take(self.output, address(self.run_of[pack], rows.last[pack]))
            else:
                hidden = current.run(bank)
                self._record(pack, current, readings)
            self._score(hidden, pack[rows.record[pack] == Record.LOGITS], bank, readings)
        return readings

    def _deposits(self) -> Iterator[Deposit]:
        addresses = address(self.sources.prompt, self.sources.read_positions.ravel())
        while self.clean:
            pack, current = self.clean.pop(0)
            current.run(Bank())
            for place, reads in current.reads.items():
                yield from ((place, addresses[pack[read.row]], read.vectors) for read in reads)

    def _record(self, pack: np.ndarray, done: ForestPass | CachePass, into: Readings) -> None:
        for (record, _), reads in done.reads.items():
            row, item = (np.concatenate([getattr(read, name) for read in reads]) for name in ("row", "item"))
            order, vectors = np.lexsort((item, row)), torch.cat([read.vectors for read in reads]).float().cpu()
            owners, starts = np.unique(row[order], return_index=True)
            for owner, values in zip(pack[owners], np.split(vectors.numpy()[order], starts[1:]), strict=True):
                if record == Record.PATTERN:  # the pass has a key for each position of the longest prompt
                    by_key = values.reshape(len(values), -1, self.ends.max() + 1)
                    values = by_key[:, :, : self.rows.last[owner] + 1].reshape(len(values), -1)
                into.values[owner] = values.T if record == Record.ATTENTION else values

    def _score(self, hidden: Tensor, which: np.ndarray, bank: Bank, into: Readings) -> None:
        """Only the scored rows of the head are computed, except for log-probabilities and diagnosed rows."""
        if not len(which):
            return
        model, rows, batch_tokens = self.model, self.rows, self.batch_tokens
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
            if rows.diverges[row].any():
                self._diverge(whole, row, model.send(vocabulary), bank, into)

    def _diverge(self, logits: Tensor, row: np.ndarray, scored: Tensor, bank: Bank, into: Readings) -> None:
        model, rows, diverges = self.model, self.rows, self.rows.diverges[row]
        logits, row = logits[model.send(diverges)], row[diverges]
        has_source = rows.source[row] != NONE
        compared = np.r_[rows.prompt[row], np.where(has_source, rows.source[row], rows.prompt[row])]
        prompts, places = np.unique(compared, return_inverse=True)
        with model.unrounded(scored):
            clean = model.read_out(bank.take(self.output, address(prompts, self.ends[prompts])))
        found = torch.stack([divergence(clean[some], logits) for some in model.send(places).chunk(2)], dim=1)
        for owner, values, count in zip(row, found.cpu().numpy(), 1 + has_source, strict=True):
            into.values[owner] = values[:count]


def run_fast(model: Model, tokens: np.ndarray, rows: Rows, batch_tokens: int) -> Readings:
    return Plan(model, tokens, rows, batch_tokens).run()
