"""The analysis rules: the tables of one run's first so many replicates, or the summary of a scan."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from bindlib.errors import BindlibError, NotApplicable
from bindlib.rules.fetch import open_runner, require_same_commit
from bindlib.rules.job import alone, require_some_success
from bindlib.store.files import read_record
from bindlib.store.results import write_tables
from bindlib.store.runs import Run, open_run
from bindlib.store.schemas import PROMPTS
from bindlib.study.batches import Batch, failure_among, note_failure
from bindlib.study.code import imported
from bindlib.study.jobs import RESULTS, StudyModel, Table
from bindlib.study.progress import Progress
from bindlib.study.study import Study

if TYPE_CHECKING:
    from bindlib.engine.tail import Tail


def tabulate(study: Study, batch: Batch) -> None:
    opened = cache(open_run)
    for table in batch.work:
        table.manifest.unlink(missing_ok=True)
        note_failure(table.path, None)
        with alone(table.path):
            analyse(study, table, opened)
    require_some_success(batch)


def analyse(study: Study, table: Table, opened: Callable[[Path, int], Run] = open_run) -> None:
    if pending := Progress(study).pending_shards(table):
        fault = failure_among(shard.path for shard in pending)
        raise fault or BindlibError(f"Some replicates of {table.run.stem} are missing. Run the workflow again.")
    link, tables = read_record(table.run.link), {}
    if not (failure := link["failure"]):
        run = opened(RESULTS / link["folder"], table.replicates)
        tails = [partial(_tails, table.model, run)] * table.analysis.uses_model
        try:
            tables = imported(table.analysis.tabulate)(run, *table.settings, *tails)
        except NotApplicable as reason:
            failure = str(reason)
    write_tables(table.manifest, tables, failure, link["folder"])


def _tails(model: StudyModel, run: Run, layers: Sequence[int]) -> list["Tail"]:
    """One for each replicate. The first is checked against whole passes."""
    runner = open_runner(model)
    require_same_commit(runner, run.spec.commit)
    loaded = runner.load()  # before the engine is imported, since it chooses the GPUs that torch may see
    from bindlib.engine.tail import Tail

    tails = []
    for prompts, _ in run.replicates():
        tails.append(Tail(loaded, prompts.to_arrow().cast(PROMPTS), layers, forms=run.spec.forms))
        if len(tails) == 1:
            tails[0].check()
    return tails
