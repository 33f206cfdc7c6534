"""The patch rule: compute a shard's missing replicates, in one process per copy of the model."""

from bindlib.designs.draft import Dataset
from bindlib.stages import devices
from bindlib.stages.datasets import promptings
from bindlib.stages.fetch import open_lab
from bindlib.stages.lab import Lab
from bindlib.store.files import read_record, write_record
from bindlib.store.layout import missing_replicates, run_folder
from bindlib.store.stamps import checksum
from bindlib.store.verdicts import parse_verdict
from bindlib.study.jobs import RESULTS, Planned, Shard


def patch(shard: Shard) -> None:
    run, subject = shard.run, shard.run.condition.subject
    verdict = checksum(run.condition.verdict)
    lab, dataset, failure = resolve(run)
    folder = None if failure else run_folder(subject.name, lab.spec_of(dataset))
    write_record(run.link, {"folder": folder and str(folder), "failure": failure, "verdict": verdict})
    if folder is None:
        return
    missing = missing_replicates(RESULTS / folder, shard.replicates)
    if (processes := min(subject.copies, len(missing))) > 1:
        devices.launch(subject, processes, list(map(str, missing)))
    else:
        lab.run(dataset, missing)


def patch_as_rank(shard: Shard, replicates: list[int]) -> None:
    """Every rank is given the same list, so each replicate falls to exactly one, and none is padded in."""
    subject = shard.run.condition.subject
    processes = min(subject.copies, len(replicates))
    rank = devices.join(subject, processes)
    lab, dataset, _ = resolve(shard.run)
    lab.run(dataset, replicates[rank::processes])


def resolve(run: Planned) -> tuple[Lab, Dataset, str | None]:
    """The dataset in the style, form and layer that were found, and why it cannot run, if it cannot."""
    verdict = parse_verdict(read_record(run.condition.verdict))
    found, subject = verdict.localized, run.condition.subject
    lab = open_lab(subject, found)
    (prompting,) = (option for option in promptings(subject.settings, found.style) if option.form == verdict.form)
    dataset = lab.dataset(run.condition.task, run.design, prompting, verdict.layer)
    failure = verdict.failure or (verdict.layer_failure if run.design.needs_layer else None)
    if not failure and not dataset.layers:
        failure = f"The model has no layer after ℓ = {verdict.layer}."
    return lab, dataset, failure
