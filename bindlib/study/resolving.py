"""From a run as configured to the dataset and the files that it stands for. That takes a verdict, and no weights."""

from dataclasses import replace

from bindlib.designs import draw_replicate, seeded
from bindlib.designs.builder import Dataset
from bindlib.designs.subject import Fetched, Subject
from bindlib.errors import BindlibError, LoadError
from bindlib.store.files import read_record
from bindlib.store.layout import run_folder
from bindlib.store.links import Link
from bindlib.store.specs import from_the_end
from bindlib.store.stamps import checksum
from bindlib.store.verdicts import parse_verdict
from bindlib.study.batches import failure_among
from bindlib.study.jobs import RESULTS, Planned, StudyModel
from bindlib.study.preparation import promptings
from bindlib.tasks.tokens import Tokenization


def open_subject(model: StudyModel) -> Subject:
    stored = read_record(model.fetched)
    del stored["source"]
    fetched = Fetched(tokenization=Tokenization(**stored.pop("tokenization")), **stored)
    beyond = model.settings.beyond_context
    return Subject(model.name, model.spec, fetched, seed=model.config.seed, results=RESULTS, beyond_context=beyond)


def require_same_commit(subject: Subject, localized_at: str | None) -> None:
    if localized_at != subject.fetched.commit:
        raise LoadError(
            f"{subject.name} was localized at commit {localized_at}, but is now at {subject.fetched.commit}, and "
            "results of two commits are never mixed. Set its `revision` to the one that you want."
        )


def resolve(run: Planned, subject: Subject) -> tuple[Dataset, str | None]:
    """The dataset in the style, form, layer and tokens that were found, and why it cannot run, if it cannot."""
    if not (path := run.condition.verdict).exists():
        raise failure_among([path]) or BindlibError(f"{path} is missing. Run the workflow again.")
    verdict = parse_verdict(read_record(path))
    found, model = verdict.localized, run.condition.model
    require_same_commit(subject, found.commit)
    (prompting,) = (option for option in promptings(model.settings, found.style) if option.form == verdict.form)
    prompting = replace(prompting, offsets=from_the_end(verdict.offsets), all_forms=verdict.all_forms)
    dataset = subject.dataset(run.condition.task, run.design, prompting, verdict.layer, run.kind)
    if failure := verdict.failure or (verdict.layer_failure if run.design.needs_layer else None):
        return dataset, failure
    if not dataset.layers:
        return dataset, f"The model has no layer after ℓ = {verdict.layer}."
    if run.design.fine and subject.folder(subject.spec_of(dataset.at_every_layer)).exists():
        return dataset.at_every_layer, None  # which holds the same rows, and more
    if run.kind.is_plugin:  # a stored run keeps the settings that seeded it
        dataset = replace(dataset, design=subject.spec_of(seeded(dataset)).design)
    return dataset, None


def link_of(run: Planned, subject: Subject, replicates: int) -> Link:
    verdict = checksum(run.condition.verdict)
    dataset, failure = resolve(run, subject)
    if failure:
        return Link(None, failure, verdict)
    spec = subject.spec_of(dataset)
    link = Link(str(run_folder(subject.name, spec)), None, verdict)
    if not run.kind.is_plugin:
        return link
    files = [path.name for path in subject.files(dataset, spec, range(replicates))]
    is_patched = list(dataset.prompting.offsets) in draw_replicate(dataset, 0).patches["positions"].to_pylist()
    return replace(link, files=files, settings=run.design.settings, patches_offsets=is_patched)
