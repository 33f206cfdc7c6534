"""Which gate and patch jobs a build makes, for the figures that it was asked for."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from bindlib.study.batches import Batch, split
from bindlib.study.jobs import Condition, Shard, Table
from bindlib.study.progress import Progress
from bindlib.study.scans import Chunk, Scan


class Pending:
    def __init__(self, progress: Progress, figures: list[str], is_forced: bool) -> None:
        """If `is_forced`, verdicts are made anew. One may then name another layer, so each run is resolved anew."""
        self.progress, self.figures, self.is_forced = progress, figures, is_forced

    def gates(self, conditions: Iterable[Condition]) -> list[Path]:
        """The markers of the jobs that judge those conditions that are not judged yet."""
        return self._markers(self._unjudged(conditions))

    def patches(self, of: Table | Scan) -> list[Path]:
        return self._markers(self._missing(of))

    @property
    def batches(self) -> dict[Path, Batch]:
        return {batch.marker: batch for batch in self._batch_of.values()}

    @cached_property
    def _batch_of(self) -> dict[Any, Batch]:
        study = self.progress.study
        needs = [need for figure in self.figures for need in study.needs(figure)]
        wanted: list[Table | Scan] = [table for _, tables in needs for table in tables]
        wanted += [study.scans[figure] for figure in self.figures if figure in study.scans]
        work = self._unjudged(request.run.condition for request, _ in needs)
        return self._gather([*work, *(item for of in wanted for item in self._missing(of))])

    def _markers(self, work: list[Any]) -> list[Path]:
        """Work that none of the figures needs, as when a table is the target, gets a job of its own."""
        self._batch_of.update(self._gather([item for item in work if item not in self._batch_of]))
        return list(dict.fromkeys(self._batch_of[item].marker for item in work))

    def _unjudged(self, conditions: Iterable[Condition]) -> list[Condition]:
        return [condition for condition in conditions if self.is_forced or not self.progress.is_judged(condition)]

    def _missing(self, of: Table | Scan) -> list[Shard] | list[Chunk]:
        if isinstance(of, Scan):
            return of.missing
        return self.progress.study.shards_of(of) if self.is_forced else self.progress.pending_shards(of)

    def _gather(self, work: list[Any]) -> dict[Any, Batch]:
        batches = []
        for model in dict.fromkeys(item.model for item in work):
            own = [item for item in dict.fromkeys(work) if item.model is model]
            batches.append(Batch("gate", model, [item for item in own if isinstance(item, Condition)]))
            batches += split(model, [self._sized(item) for item in own if not isinstance(item, Condition)])
        return {item: batch for batch in batches for item in batch.work}

    def _sized(self, item: Shard | Chunk) -> tuple[Any, int, float]:
        if isinstance(item, Chunk):
            return item, 1, item.tokens
        missing = len(self.progress.missing(item.run).intersection(item.replicates))
        return item, missing, missing * item.run.tokens
