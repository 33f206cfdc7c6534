"""Which gate, patch and tabulate jobs a build makes, for the figures that it was asked for."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from bindlib.study.batches import Batch, split
from bindlib.study.jobs import Condition, Shard, Table
from bindlib.study.progress import Progress
from bindlib.study.study import conditions_of


class Pending:
    def __init__(self, progress: Progress, figures: list[str], is_forced: bool) -> None:
        """If `is_forced`, verdicts are made anew. One may then name another layer, so each run is resolved anew."""
        self.progress, self.figures, self.is_forced = progress, figures, is_forced

    def gates(self, conditions: Iterable[Condition]) -> list[Path]:
        """The markers of the jobs that judge those conditions that are not judged yet."""
        return self._markers(self._unjudged(conditions))

    def patches(self, tables: Iterable[Table]) -> list[Path]:
        return self._markers([shard for table in tables for shard in self._missing(table)])

    def before_patch(self, batch: Batch) -> list[Path]:
        """The fetched model, and the jobs that find what the batch's runs follow from."""
        runs = {request.run: None for shard in batch.work for request in shard.run.earlier}
        shards = [shard for run in runs for shard in self.progress.study.shards[run] if self._is_due(shard)]
        return [batch.model.fetched, *self.gates(batch.conditions), *self._markers(shards)]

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
        work = [*self._unjudged(conditions_of(needs)), *self._uncounted(tables)]
        return self._gather([*work, *(shard for table in tables for shard in self._missing(table))])

    def _markers(self, work: list[Any]) -> list[Path]:
        """Work that none of the figures needs, as when a table is the target, gets a job of its own."""
        self._batch_of.update(self._gather([item for item in work if item.path not in self._batch_of]))
        return list(dict.fromkeys(self._batch_of[item.path].marker for item in work))

    def _unjudged(self, conditions: Iterable[Condition]) -> list[Condition]:
        return [condition for condition in conditions if self.is_forced or not self.progress.is_judged(condition)]

    def _uncounted(self, tables: list[Table]) -> list[Table]:
        light = (table for table in tables if table.analysis.rule == "tabulate")
        return [table for table in light if self.is_forced or not self.progress.is_whole(table)]

    def _missing(self, table: Table) -> list[Shard]:
        return list(filter(self._is_due, self.progress.study.shards_of(table)))

    def _is_due(self, shard: Shard) -> bool:
        return self.is_forced or bool(self.progress.missing_of(shard))

    def _gather(self, work: list[Any]) -> dict[Path, Batch]:
        batches = []
        for model in dict.fromkeys(item.model for item in work):
            own = [item for item in {item.path: item for item in work}.values() if item.model is model]
            batches.append(Batch("gate", model, [item for item in own if isinstance(item, Condition)]))
            shards = [item for item in own if isinstance(item, Shard)]
            for stage in sorted({len(shard.run.earlier) for shard in shards}):
                batches += split(model, [self._sized(shard) for shard in shards if len(shard.run.earlier) == stage])
            tables = [item for item in own if isinstance(item, Table)]
            for run in dict.fromkeys(table.run for table in tables):
                batches.append(Batch("tabulate", model, [table for table in tables if table.run is run]))
        return {item.path: batch for batch in batches for item in batch.work}

    def _sized(self, shard: Shard) -> tuple[Any, int, float]:
        missing = len(self.progress.missing_of(shard))
        return shard, missing, missing * shard.run.tokens
