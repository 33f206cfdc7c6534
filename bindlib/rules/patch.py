"""The patch rule: compute what is missing of a model's runs and scans, in one process per copy of the model."""

import json
from itertools import groupby
from pathlib import Path
from tempfile import NamedTemporaryFile

from bindlib.errors import BindlibError, NotApplicable
from bindlib.rules.fetch import open_runner
from bindlib.rules.job import alone, require_some_success
from bindlib.rules.scans import compute_chunk, is_missing
from bindlib.running import devices
from bindlib.running.runner import Runner
from bindlib.store.links import Link, read_link, write_link
from bindlib.store.stamps import checksum
from bindlib.study.batches import Batch, note_failure
from bindlib.study.jobs import RESULTS, Planned, Shard
from bindlib.study.resolving import link_of, resolve
from bindlib.study.scans import Chunk
from bindlib.study.study import Study

Unit = tuple[int, int]  # an item's place in its batch, and one of its replicates


def patch(study: Study, batch: Batch) -> None:
    runner, units = open_runner(batch.model), []
    for at, item in enumerate(batch.work):
        note_failure(item.path, None)
        with alone(item.path):
            units += [(at, replicate) for replicate in _missing(study, item, runner)]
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
    tokens = [item.tokens if isinstance(item, Chunk) else item.run.tokens for item in batch.work]
    shares: list[list[Unit]] = [[] for _ in range(processes)]
    loads = [0.0] * processes
    for unit in sorted(units, key=lambda unit: -tokens[unit[0]]):
        least = loads.index(min(loads))
        shares[least].append(unit)
        loads[least] += tokens[unit[0]]
    return list(map(sorted, shares))


def _missing(study: Study, item: Shard | Chunk, runner: Runner) -> list[int]:
    """On the way, a run is linked to its files."""
    if isinstance(item, Chunk):
        return [0] if is_missing(item, runner) else []
    link = link_of(item.run, runner, wanted := study.replicates_of(item.run))
    _require_as_planned(item.run, link)
    write_link(item.run.link, link)
    if link.failure:
        return []
    files = link.paths(RESULTS, wanted)
    return runner.missing(resolve(item.run, runner)[0], {at: files[at] for at in item.replicates})


def _require_as_planned(run: Planned, link: Link) -> None:
    planned = read_link(run.link)
    if not (planned and planned.verdict == link.verdict and planned.files and link.files):
        return
    if not (planned.covers(link) or link.covers(planned)):
        raise BindlibError(
            f"The design of {run.kind.name} draws otherwise in this job than it did before. Sort any set that it "
            "loops over, whose order differs between processes, and change no file that it reads during a build."
        )


def _compute(batch: Batch, units: list[Unit], runner: Runner) -> None:
    for at, own in groupby(units, lambda unit: unit[0]):
        with alone((item := batch.work[at]).path):
            if isinstance(item, Chunk):
                compute_chunk(item, runner)
            else:
                _compute_run(item.run, [replicate for _, replicate in own], runner)


def _compute_run(run: Planned, replicates: list[int], runner: Runner) -> None:
    try:
        runner.run(resolve(run, runner)[0], replicates)
    except NotApplicable as reason:
        write_link(run.link, Link(None, str(reason), checksum(run.condition.verdict)))
