"""The patch rule: compute a shard's missing replicates, in one process per copy of the model."""

from bindlib.designs.builder import Dataset
from bindlib.rules.fetch import open_runner
from bindlib.running import devices
from bindlib.running.runner import Runner, promptings
from bindlib.store.files import read_record, write_record
from bindlib.store.layout import missing_replicates, run_folder
from bindlib.store.stamps import checksum
from bindlib.store.verdicts import parse_verdict
from bindlib.study.jobs import RESULTS, Planned, Shard


def patch(shard: Shard) -> None:
    run, model = shard.run, shard.run.condition.model
    verdict = checksum(run.condition.verdict)
    runner, dataset, failure = resolve(run)
    folder = None if failure else run_folder(model.name, runner.spec_of(dataset))
    write_record(run.link, {"folder": folder and str(folder), "failure": failure, "verdict": verdict})
    if folder is None:
        return
    missing = missing_replicates(RESULTS / folder, shard.replicates)
    if (processes := min(model.copies, len(missing))) > 1:
        devices.launch(model, processes, list(map(str, missing)))
    else:
        runner.run(dataset, missing)


def patch_as_rank(shard: Shard, replicates: list[int]) -> None:
    """Every rank is given the same list, so each replicate falls to exactly one, and none is padded in."""
    model = shard.run.condition.model
    processes = min(model.copies, len(replicates))
    rank = devices.join(model, processes)
    runner, dataset, _ = resolve(shard.run)
    runner.run(dataset, replicates[rank::processes])


def resolve(run: Planned) -> tuple[Runner, Dataset, str | None]:
    """The dataset in the style, form and layer that were found, and why it cannot run, if it cannot."""
    verdict = parse_verdict(read_record(run.condition.verdict))
    found, model = verdict.localized, run.condition.model
    runner = open_runner(model, found)
    (prompting,) = (option for option in promptings(model.settings, found.style) if option.form == verdict.form)
    dataset = runner.dataset(run.condition.task, run.design, prompting, verdict.layer)
    failure = verdict.failure or (verdict.layer_failure if run.design.needs_layer else None)
    if not failure and not dataset.layers:
        failure = f"The model has no layer after ℓ = {verdict.layer}."
    return runner, dataset, failure
