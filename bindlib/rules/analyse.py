"""The analysis rules: the tables of one run's first so many replicates, or of a figure's own step."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bindlib.errors import BindlibError, NotApplicable
from bindlib.rules.fetch import open_runner
from bindlib.rules.job import making, require_some_success
from bindlib.running.evaluator import Evaluator
from bindlib.running.further import Further
from bindlib.running.runner import Runner
from bindlib.store.links import read_link
from bindlib.store.results import note_further, read_tables, write_tables
from bindlib.store.runs import Run
from bindlib.store.schemas import PROMPTS
from bindlib.store.specs import digest
from bindlib.study.batches import Batch
from bindlib.study.designed import Designed, require_same_commit
from bindlib.study.experiment import Step
from bindlib.study.failures import failure_among
from bindlib.study.jobs import Planned, Table
from bindlib.study.progress import Progress
from bindlib.study.study import Study
from bindlib.study.training import Tails

if TYPE_CHECKING:
    from bindlib.engine.tail import Tail


def tabulate(study: Study, batch: Batch) -> None:
    opened = cache(lambda run, replicates: run.opened(replicates))
    for table in batch.work:
        with making(table.manifest):
            analyse(study, table, opened)
    require_some_success(batch)


def analyse(study: Study, table: Table, opened: Callable[[Planned, int], Any] | None = None) -> None:
    if (pending := Progress(study).pending_shards(table)) or not (link := read_link(table.run.link)):
        fault = failure_among(shard.path for shard in pending)
        raise fault or BindlibError(f"Some replicates of {table.run.stem} are missing. Run the workflow again.")
    tables, failure, identity = {}, link.failure, link.identity(table.replicates)
    unfinished = table.manifest.with_suffix("") / f"unfinished-{digest(identity)}"
    if not failure:
        run = opened(table.run, table.replicates) if opened else table.run.opened(table.replicates)
        if isinstance(run, Run) and table.given != run.spec.design.settings:
            run = replace(run, spec=replace(run.spec, design=replace(run.spec.design, settings=table.given)))
        tails = [with_model(table, run, unfinished)] if table.analysis.uses_model else []
        try:
            tables = table.analysis.tabulate(run, *table.settings, *tails)
        except NotApplicable as reason:
            failure = str(reason)
    write_tables(table.manifest, tables, failure, identity)
    shutil.rmtree(unfinished, ignore_errors=True)


def take_step(step: Step) -> None:
    earlier = [read_tables(one.manifest)[0] for one in step.after]
    write_tables(step.manifest, step.make(*step.arguments, *earlier), None)


def with_model(table: Table, run: Run, unfinished: Path) -> Tails:
    assert isinstance(table.run, Designed)
    model, runner, (dataset, _) = table.model, open_runner(table.model), table.run.resolve()
    require_same_commit(runner, run.spec.commit)
    evaluator = Evaluator(runner, model.settings, model.config.gate, dataset.design.n_groups)
    prompting_of = partial(evaluator.prompting, style=dataset.prompting.style)
    tails = Tails(partial(_tails, runner, run), unfinished)
    tails.further = Further(runner, dataset, prompting_of, partial(note_further, table.manifest))
    return tails


def _tails(runner: Runner, run: Run, layers: Sequence[int]) -> list["Tail"]:
    """One for each replicate. The first is checked against whole passes."""
    loaded = runner.load()  # before the engine is imported, since it chooses the GPUs that torch may see
    from bindlib.engine.tail import Tail

    tails = []
    for prompts, _ in run.replicates():
        tails.append(Tail(loaded, prompts.to_arrow().cast(PROMPTS), layers, runner.batch_tokens, run.spec.forms))
        if len(tails) == 1:
            tails[0].check()
    return tails
