"""Which gate, patch and tabulate jobs a build makes, for the figures that it was asked for."""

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

    def patches(self, wanted: Iterable[Table | Scan]) -> list[Path]:
        return self._markers([item for of in wanted for item in self._missing(of)])

    def tables(self, tables: list[Table]) -> list[Path]:
        """What stands for some tables among a job's inputs: a manifest, or the marker of the job that will count."""
        uncounted = self._uncounted(tables)
        return [*(table.manifest for table in tables if table not in uncounted), *self._markers(uncounted)]

    @property
    def batches(self) -> dict[Path, Batch]:
        return {batch.marker: batch for batch in self._batch_of.values()}

    @cached_property
    def _batch_of(self) -> dict[Path, Batch]:
        study = self.progress.study
        needs = [need for figure in self.figures for need in study.needs(figure)]
        tables = [table for _, some in needs for table in some]
        wanted: list[Table | Scan] = [*tables, *(study.scans[name] for name in self.figures if name in study.scans)]
        work = [*self._unjudged(request.run.condition for request, _ in needs), *self._uncounted(tables)]
        return self._gather([*work, *(item for of in wanted for item in self._missing(of))])

    def _markers(self, work: list[Any]) -> list[Path]:
        """Work that none of the figures needs, as when a table is the target, gets a job of its own."""
        self._batch_of.update(self._gather([item for item in work if item.path not in self._batch_of]))
        return list(dict.fromkeys(self._batch_of[item.path].marker for item in work))

    def _unjudged(self, conditions: Iterable[Condition]) -> list[Condition]:
        return [condition for condition in conditions if self.is_forced or not self.progress.is_judged(condition)]

    def _uncounted(self, tables: list[Table]) -> list[Table]:
        light = (table for table in tables if table.analysis.rule == "tabulate")
        return [table for table in light if self.is_forced or not self.progress.is_whole(table)]

    def _missing(self, of: Table | Scan) -> list[Shard] | list[Chunk]:
        if isinstance(of, Scan):
            return of.missing
        return self.progress.study.shards_of(of) if self.is_forced else self.progress.pending_shards(of)

    def _gather(self, work: list[Any]) -> dict[Path, Batch]:
        batches = []
        for model in dict.fromkeys(item.model for item in work):
            own = [item for item in {item.path: item for item in work}.values() if item.model is model]
            batches.append(Batch("gate", model, [item for item in own if isinstance(item, Condition)]))
            batches += split(model, [self._sized(item) for item in own if isinstance(item, Shard | Chunk)])
            tables = [item for item in own if isinstance(item, Table)]
            for run in dict.fromkeys(table.run for table in tables):
                batches.append(Batch("tabulate", model, [table for table in tables if table.run is run]))
        return {item.path: batch for batch in batches for item in batch.work}

    def _sized(self, item: Shard | Chunk) -> tuple[Any, int, float]:
        if isinstance(item, Chunk):
            return item, 1, item.tokens
        missing = len(self.progress.missing(item.run).intersection(item.replicates))
        return item, missing, missing * item.run.tokens
