"""A design in a study: from its settings to the dataset and the files that it stands for, once it has a verdict."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bindlib.designs import draw_replicate, seeded
from bindlib.designs.builder import Dataset
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.designs.subject import Fetched, Subject, longest_prompt
from bindlib.errors import BindlibError, LoadError
from bindlib.store.files import read_record, write_record
from bindlib.store.layout import label, run_folder
from bindlib.store.links import Link
from bindlib.store.parquet import specs_beside
from bindlib.store.runs import Run, open_linked
from bindlib.store.schemas import digest_of_draw
from bindlib.store.specs import Design, canonical, digest, from_the_end
from bindlib.store.stamps import checksum
from bindlib.store.verdicts import parse_verdict
from bindlib.study.failures import failure_among
from bindlib.study.jobs import RESULTS, Condition, Planned, StudyModel
from bindlib.study.preparation import promptings
from bindlib.upgrade.replicates import upgrade_run

if TYPE_CHECKING:
    from bindlib.running.runner import Runner


@dataclass(frozen=True, eq=False)
class Designed(Planned):
    """Its style, scored form, layer and tokens are known only once its gate has run."""

    condition: Condition
    design: Design
    kind: Kind

    @property
    def conditions(self) -> Sequence[Condition]:
        return [self.condition]

    @property
    def model(self) -> StudyModel:
        return self.condition.model

    @property
    def label(self) -> str:
        return label(self.design)

    @cached_property
    def stem(self) -> Path:
        condition, design = self.condition, self.design
        key = digest(condition.verdict.name, condition.task.wording(design), design, self.kind.version)
        return Path(self.model.name, condition.task.name, f"{self.label}-{key}")

    @property
    def premise(self) -> str | None:
        return checksum(self.condition.verdict)

    def is_linked_by_planning(self, stored: Link | None) -> bool:
        """A plugin's design is drawn at every build, since any file that it reads may have changed."""
        return self.kind.is_plugin

    def size(self, fetched: Fetched | None) -> Size:
        """With the tokens that the config names, since the gate may not have chosen any yet."""
        sizes = (fetched.n_layers, fetched.n_heads, fetched.width or Size.hidden) if fetched else ()
        size, given = Size(self.design, self.condition.task, *sizes), self.model.settings.given_offsets
        return replace(size, offsets=given) if given and self.kind.uses_offsets else size

    def cost(self, fetched: Fetched | None) -> Cost:
        return self.kind.cost(self.size(fetched))

    def try_dataset(self) -> None:
        """Fails if no style and form that the model might be given leaves enough words and fits its context."""
        subject, settings, faults = self.model.subject, self.model.settings, []
        styles = subject.fetched.tokenization.styles[::-1] if settings.prompt == "auto" else (settings.prompt,)
        layer = 0 if settings.layer == "auto" else settings.layer
        for prompting in (prompting for style in styles for prompting in promptings(settings, style)):
            try:
                dataset = subject.dataset(self.condition.task, self.design, prompting, layer, self.kind)
                drawn = subject.draw(dataset, 0) if dataset.layers else None
            except BindlibError as fault:
                faults.append(fault)
                continue
            if drawn and self.kind.is_plugin and digest_of_draw(drawn) != digest_of_draw(subject.draw(dataset, 0)):
                raise BindlibError(
                    f"The design of {self.kind.name} draws other prompts or rows each time, so its replicates could "
                    "not be found again. Take all chance from `builder.rng`, and keep nothing between calls."
                )
            tried = {"design": canonical(self.design), "prompting": canonical(prompting)}
            found = {"longest_prompt": drawn and longest_prompt(drawn), "dropped": dataset.lexicon.dropped}
            write_record(self.dataset, tried | found)
            return
        raise faults[0]

    def resolve(self) -> tuple[Dataset, str | None]:
        """The dataset in the style, form, layer and tokens that were found, and why it cannot run, if it cannot."""
        if not (path := self.condition.verdict).exists():
            raise failure_among([path]) or BindlibError(f"{path} is missing. Run the workflow again.")
        verdict, subject = parse_verdict(read_record(path)), self.model.subject
        require_same_commit(subject, verdict.localized.commit)
        options = promptings(self.model.settings, verdict.localized.style)
        (prompting,) = (option for option in options if option.form == verdict.form)
        prompting = replace(prompting, offsets=from_the_end(verdict.offsets), all_forms=verdict.all_forms)
        dataset = subject.dataset(self.condition.task, self.design, prompting, verdict.layer, self.kind)
        if failure := verdict.failure or (verdict.layer_failure if self.design.needs_layer else None):
            return dataset, failure
        if not dataset.layers:
            return dataset, f"The model has no layer after ℓ = {verdict.layer}."
        if self.design.fine and _is_stored(subject, dataset.at_every_layer):
            return dataset.at_every_layer, None  # which holds the same rows, and more
        return _seeded_as_stored(subject, dataset) if self.kind.is_plugin else dataset, None

    def linked(self, replicates: int) -> Link:
        premise, subject = self.premise, self.model.subject
        dataset, failure = self.resolve()
        if failure:
            return Link(None, failure, premise)
        spec = subject.spec_of(dataset)
        link = Link(str(run_folder(subject.name, spec)), None, premise)
        if not self.kind.is_plugin:
            return link
        files = [path.name for path in subject.files(dataset, spec, range(replicates))]
        is_patched = list(dataset.prompting.offsets) in draw_replicate(dataset, 0).patches["positions"].to_pylist()
        return replace(link, files=files, settings=self.design.settings, patches_offsets=is_patched)

    def upgrade(self, runner: "Runner", files: Sequence[Path]) -> None:
        upgrade_run(runner, self.resolve()[0], dict(enumerate(files)))

    def compute(self, runner: "Runner", replicates: Sequence[int]) -> None:
        runner.run(self.resolve()[0], replicates)

    def opened(self, replicates: int) -> Run:
        return open_linked(RESULTS, read_record(self.link), replicates)


def require_same_commit(subject: Subject, localized_at: str | None) -> None:
    if localized_at != subject.fetched.commit:
        raise LoadError(
            f"{subject.name} was localized at commit {localized_at}, but is now at {subject.fetched.commit}, and "
            "results of two commits are never mixed. Set its `revision` to the one that you want."
        )


def _is_stored(subject: Subject, dataset: Dataset) -> bool:
    spec = subject.spec_of(dataset)
    return any(other.may_be(spec) for other in specs_beside(subject.folder(spec)).values())


def _seeded_as_stored(subject: Subject, dataset: Dataset) -> Dataset:
    """A stored run keeps the settings that seeded it, also those that its design does not look up now."""
    spec = subject.spec_of(dataset := seeded(dataset))
    if not subject.folder(spec).exists():
        for other in specs_beside(subject.folder(spec)).values():
            if (
                other.may_be(spec)
                and json.loads(spec.design.settings).items() <= json.loads(other.design.settings).items()
            ):
                return replace(dataset, design=other.design)
    return dataset
