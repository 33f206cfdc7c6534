"""Gather pending work into few jobs, since each job waits in a queue and then loads the weights or reads a run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

from bindlib.errors import BindlibError
from bindlib.store.files import read_record, write_record
from bindlib.store.specs import digest
from bindlib.study.jobs import RESULTS, Condition, StudyModel
from bindlib.study.study import Study

Rule = Literal["gate", "patch", "tabulate"]

_LISTINGS = Path(".snakemake", "bindlib-batches")
_BUILD = uuid4().hex  # in each marker's name, since a build deletes its markers and another may have the same work


@dataclass(frozen=True, eq=False)
class Batch:
    """One job's work: conditions to judge; shards of runs to compute; or one run's light tables."""

    rule: Rule
    model: StudyModel
    work: list[Any]
    size: int = 1  # how many replicates are missing, and so how many copies of the model can be kept busy

    @cached_property
    def marker(self) -> Path:
        return RESULTS / "jobs" / self.model.name / f"{self.rule}-{digest(self._paths, _BUILD)}.done"

    @property
    def conditions(self) -> list[Condition]:
        return [condition for shard in self.work for condition in shard.run.conditions]

    @property
    def _paths(self) -> list[str]:
        return [str(item.path) for item in self.work]

    def write(self) -> None:
        """What is pending changes as jobs finish, so a job is told its work."""
        listing = {"rule": self.rule, "model": self.model.name, "work": self._paths, "size": self.size}
        write_record(_LISTINGS / f"{self.marker.stem}.json", listing)


def read_batch(study: Study, marker: Path) -> Batch:
    if not (path := _LISTINGS / f"{marker.stem}.json").exists():
        raise BindlibError(f"{marker} is not part of this build. Name a figure, `all` or `everything`.")
    listing = read_record(path)
    work = [study.job(Path(item)) for item in listing["work"]]
    return Batch(listing["rule"], study.models[listing["model"]], work, listing["size"])


def split(model: StudyModel, work: Iterable[tuple[Any, int, float]]) -> Iterator[Batch]:
    """From each item with its missing replicates and their tokens. A job ends where it would exceed its limit."""
    items: list[Any] = []
    size, tokens = 0, 0.0
    for item, missing, more in work:
        if items and tokens + more > model.job_tokens * model.copies:
            yield Batch("patch", model, items, size)
            items, size, tokens = [], 0, 0.0
        items, size, tokens = [*items, item], size + missing, tokens + more
    if items:
        yield Batch("patch", model, items, size)
