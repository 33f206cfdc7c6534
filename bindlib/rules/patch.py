"""The patch rule: compute what is missing of a model's runs and scans, in one process per copy of the model."""

import json
from itertools import groupby
from pathlib import Path
from tempfile import NamedTemporaryFile

from bindlib.designs.builder import Dataset
from bindlib.errors import BindlibError, NotApplicable
from bindlib.rules.fetch import open_runner, require_same_commit
from bindlib.rules.job import alone, require_some_success
from bindlib.rules.scans import compute_chunk, is_missing
from bindlib.running import devices
from bindlib.running.runner import Runner, promptings
from bindlib.store.files import read_record, write_record
from bindlib.store.layout import missing_replicates, run_folder
from bindlib.store.stamps import checksum
from bindlib.store.verdicts import parse_verdict
from bindlib.study.batches import Batch, failure_among, note_failure
from bindlib.study.jobs import RESULTS, Planned, Shard
from bindlib.study.scans import Chunk

Unit = tuple[int, int]  # an item's place in its batch, and one of its replicates


def patch(batch: Batch) -> None:
    runner, units = open_runner(batch.model), []
    for at, item in enumerate(batch.work):
        note_failure(item.path, None)
        with alone(item.path):
            units += [(at, replicate) for replicate in _missing(item, runner)]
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


def resolve(run: Planned, runner: Runner) -> tuple[Dataset, str | None]:
    """The dataset in the style, form and layer that were found, and why it cannot run, if it cannot."""
    if not (path := run.condition.verdict).exists():
        raise failure_among([path]) or BindlibError(f"{path} is missing. Run the workflow again.")
    verdict = parse_verdict(read_record(path))
    found, model = verdict.localized, run.condition.model
    require_same_commit(runner, found.commit)
    (prompting,) = (option for option in promptings(model.settings, found.style) if option.form == verdict.form)
    dataset = runner.dataset(run.condition.task, run.design, prompting, verdict.layer, run.kind)
    if run.design.fine and runner.is_begun(dataset.at_every_layer):  # which holds the same rows, and more
        dataset = dataset.at_every_layer
    failure = verdict.failure or (verdict.layer_failure if run.design.needs_layer else None)
    if not failure and not dataset.layers:
        failure = f"The model has no layer after ℓ = {verdict.layer}."
    return dataset, failure


def _missing(item: Shard | Chunk, runner: Runner) -> list[int]:
    """On the way, a run is linked to its folder."""
    if isinstance(item, Chunk):
        return [0] if is_missing(item, runner) else []
    verdict = checksum(item.run.condition.verdict)
    dataset, failure = resolve(item.run, runner)
    folder = None if failure else run_folder(runner.name, runner.spec_of(dataset))
    write_record(item.run.link, {"folder": folder and str(folder), "failure": failure, "verdict": verdict})
    return missing_replicates(RESULTS / folder, item.replicates) if folder else []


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
        write_record(run.link, read_record(run.link) | {"folder": None, "failure": str(reason)})
