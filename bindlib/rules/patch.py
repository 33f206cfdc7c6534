"""The patch rule: compute what is missing of a model's runs, in one process per copy of the model."""

import json
from functools import cache
from itertools import groupby
from pathlib import Path
from tempfile import NamedTemporaryFile

from bindlib.errors import BindlibError, NotApplicable
from bindlib.rules.fetch import open_runner
from bindlib.rules.job import alone, require_some_success
from bindlib.running import devices
from bindlib.running.runner import Runner
from bindlib.store.links import Link, read_link, write_link
from bindlib.study.batches import Batch
from bindlib.study.failures import note_failure
from bindlib.study.jobs import RESULTS, Planned
from bindlib.study.study import Study

Unit = tuple[int, int]  # an item's place in its batch, and one of its replicates


def patch(study: Study, batch: Batch) -> None:
    runner, units = open_runner(batch.model), []
    missing = cache(lambda run: _link(run, study.replicates_of(run), runner))
    for at, shard in enumerate(batch.work):
        note_failure(shard.path, None)
        with alone(shard.path):
            units += [(at, replicate) for replicate in shard.replicates if replicate in missing(shard.run)]
    if (processes := min(batch.model.copies, len(units))) > 1:
        with NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(share_out(batch, units, processes), file)
            file.flush()
            devices.launch(batch.model, processes, [file.name])
    else:
        _compute(batch, units, runner)
    require_some_success(batch)


def patch_as_rank(batch: Batch, listing: Path) -> None:
    shares = json.loads(listing.read_bytes())
    rank = devices.join(batch.model, len(shares))
    _compute(batch, shares[rank], open_runner(batch.model))


def share_out(batch: Batch, units: list[Unit], processes: int) -> list[list[Unit]]:
    """Each unit, from the largest on, goes to the process with the least work so far."""
    tokens = [shard.run.tokens for shard in batch.work]
    shares: list[list[Unit]] = [[] for _ in range(processes)]
    loads = [0.0] * processes
    for unit in sorted(units, key=lambda unit: -tokens[unit[0]]):
        least = loads.index(min(loads))
        shares[least].append(unit)
        loads[least] += tokens[unit[0]]
    return list(map(sorted, shares))


def _link(run: Planned, replicates: int, runner: Runner) -> set[int]:
    """Link a run to its files, and give the replicates that they lack."""
    _require_as_planned(run, link := run.linked(replicates))
    if not link.failure:
        run.upgrade(runner, link.paths(RESULTS, replicates))
    write_link(run.link, link)
    return link.missing(RESULTS, replicates)


def _require_as_planned(run: Planned, link: Link) -> None:
    planned = read_link(run.link)
    if not (planned and planned.verdict == link.verdict and planned.files and link.files):
        return
    if not (planned.covers(link) or link.covers(planned)):
        raise BindlibError(
            f"The design of {run.label} draws otherwise in this job than it did before. Sort any set that it "
            "loops over, whose order differs between processes, and change no file that it reads during a build."
        )


def _compute(batch: Batch, units: list[Unit], runner: Runner) -> None:
    for at, own in groupby(units, lambda unit: unit[0]):
        run = batch.work[at].run
        with alone(batch.work[at].path):
            try:
                run.compute(runner, [replicate for _, replicate in own])
            except NotApplicable as reason:
                write_link(run.link, Link(None, str(reason), run.premise))
