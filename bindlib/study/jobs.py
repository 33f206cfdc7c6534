"""The units of work in a study. Each one's path holds the hash of all that determines it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from bindlib.designs import KINDS
from bindlib.designs.kind import Cost
from bindlib.designs.subject import Fetched, Subject
from bindlib.errors import BindlibError
from bindlib.store.files import read_record
from bindlib.store.links import Link
from bindlib.store.specs import ENGINE_VERSION, FRAME_VERSION, Design, FitSettings, ModelSpec, ProbeSettings, digest
from bindlib.study.code import code_of
from bindlib.study.config import Config, ModelConfig
from bindlib.study.experiment import Analysis
from bindlib.study.preparation import sweep_designs
from bindlib.tasks.task import Task

if TYPE_CHECKING:
    from bindlib.running.runner import Runner

VERDICT_VERSION = 3  # of how a style, the scored forms, ℓ and the patched tokens are chosen, and how the gate judges

RESULTS = Path("results")
DIGESTS = RESULTS / "models" / "digests.json"  # of local models' files


def model_spec(settings: ModelConfig, origin: str) -> ModelSpec:
    if settings.revision not in (None, "main") and Path(settings.source).expanduser().is_dir():
        raise BindlibError(
            f"`revision` is {settings.revision!r}, but {settings.source} is a folder, which is used as it is. "
            "Remove `revision`, and name the folder of that checkpoint or the model's hub name."
        )
    options = json.dumps(settings.options, sort_keys=True)
    return ModelSpec(
        settings.source,
        origin,
        settings.revision,
        settings.dtype,
        settings.engine,
        options,
        settings.trust_remote_code,
    )


@dataclass(frozen=True, eq=False)
class StudyModel:
    """A model in a study."""

    name: str
    spec: ModelSpec
    config: Config
    localization_task: Task

    @property
    def settings(self) -> ModelConfig:
        return self.config.models[self.name]

    @property
    def gpus(self) -> int:
        """For a patch job. Other jobs hold one copy of the model."""
        return self.config.compute.gpus if self.settings.gpus is None else self.settings.gpus

    @property
    def gpus_per_copy(self) -> int:
        return min(self.gpus, self.settings.gpus_per_copy)

    @property
    def copies(self) -> int:
        return max(1, self.gpus // self.settings.gpus_per_copy)

    @property
    def job_tokens(self) -> int:
        """The most work of a patch job, per copy. On a GPU, loading takes about as long as 400,000 tokens do."""
        return self.config.compute.shard_tokens or (20_000_000 if self.gpus else 1_000_000)

    @property
    def needs_localizing(self) -> bool:
        return "auto" in (self.settings.prompt, self.settings.layer)

    @property
    def before_gate(self) -> list[Path]:
        """Where the config leaves nothing to find, the gate's own job writes down the localization."""
        return [self.fetched, self.localized] if self.needs_localizing else [self.fetched]

    @cached_property
    def pin(self) -> Path:
        """Holds the commit that was first fetched."""
        spec = self.spec
        key = digest(spec.origin, spec.revision, spec.options, spec.trust_remote_code)
        return RESULTS / "models" / self.name / f"{key}.json"

    @cached_property
    def fetched(self) -> Path:
        chat = self.settings.model_dump(include={"system", "template_arguments"})
        return self.pin.with_stem(digest(self.pin.stem, chat, FRAME_VERSION))

    @property
    def subject(self) -> Subject:
        """What `fetch` has found. Its record holds a whole tokenizer, and so is read again only once it has changed."""
        return _subject(self, self.fetched.stat().st_ctime_ns)

    @cached_property
    def localization(self) -> "Condition":
        """Where the model's style and ℓ are found."""
        task = self.localization_task
        return Condition(self, task, task.asked[-1], self.config.study.n_groups)

    @cached_property
    def localized(self) -> Path:
        config, task = self.config, self.localization_task
        asked = self.settings.model_dump(include={"prompt", "form", "instruction", "offsets", "layer"})
        sweep = [task.wording(Design("clean", 0, 0)), config.localization.model_dump(exclude={"task"})]
        gate = config.gate.model_dump(exclude={"warn_accuracy"})
        versions = [
            ENGINE_VERSION,
            VERDICT_VERSION,
            *(KINDS[kind].version for kind in ("clean", "absent")),
        ]
        key = digest(self.spec, self.fetched.stem, asked, sweep, gate, config.study.n_groups, config.seed, versions)
        return RESULTS / "runs" / self.name / task.name / f"localize-{key}.json"


@lru_cache(maxsize=16)
def _subject(model: StudyModel, changed: int) -> Subject:
    fetched = TypeAdapter(Fetched).validate_python(read_record(model.fetched))
    beyond = model.settings.beyond_context
    return Subject(model.name, model.spec, fetched, seed=model.config.seed, results=RESULTS, beyond_context=beyond)


@dataclass(frozen=True, eq=False)
class Condition:
    """A model, a task, a target and a number of groups: what the gate judges."""

    model: StudyModel
    task: Task
    t_entity: int
    n_groups: int

    @property
    def key(self) -> tuple[Task, int, int]:
        return self.task, self.t_entity, self.n_groups

    @property
    def is_localization(self) -> bool:
        """Where the model's ℓ was found, the gate reads the same sweep again, and so cannot disagree by chance."""
        return self.model.settings.layer == "auto" and self.key == self.model.localization.key

    @property
    def sweeps(self) -> list[Design]:
        section = self.model.config.localization if self.is_localization else self.model.config.gate
        return sweep_designs(self.n_groups, self.t_entity, section.contexts)

    @property
    def path(self) -> Path:
        return self.verdict

    @cached_property
    def verdict(self) -> Path:
        model, words = self.model, self.task.wording(Design("clean", 0, 0))
        notes = [model.config.gate.warn_accuracy, model.settings.published_layer]
        key = digest(model.localized.name, words, self.t_entity, self.n_groups, notes)
        name = f"gate-t{self.t_entity}-n{self.n_groups}-{key}.json"
        return RESULTS / "runs" / model.name / self.task.name / name


class Planned(ABC):
    """A run as configured: a design in one condition, or a stage of a scan, whose replicates are chunks of pairs."""

    @property
    def conditions(self) -> Sequence[Condition]:
        """Those whose verdicts it follows from."""
        return ()

    @property
    def earlier(self) -> Sequence["Request"]:
        """The runs whose rows it follows from."""
        return ()

    @property
    @abstractmethod
    def model(self) -> StudyModel: ...

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    @abstractmethod
    def stem(self) -> Path:
        """Its model, task, label and hash."""

    @property
    @abstractmethod
    def premise(self) -> str | None:
        """The digest of what jobs had to find before it could be linked to its files."""

    @abstractmethod
    def is_linked_by_planning(self, stored: Link | None) -> bool:
        """Whether a build finds its files before any job does. `stored` is its link, if that is of this premise."""

    @abstractmethod
    def cost(self, fetched: Fetched | None) -> Cost:
        """Of one replicate."""

    @abstractmethod
    def try_dataset(self) -> None:
        """Find what is wrong with its prompts from the tokenizer alone, and write `dataset` if nothing is."""

    @abstractmethod
    def linked(self, replicates: int) -> Link: ...

    @abstractmethod
    def upgrade(self, runner: "Runner", files: Sequence[Path]) -> None:
        """Bring what an earlier release stored of it to these files."""

    @abstractmethod
    def compute(self, runner: "Runner", replicates: Sequence[int]) -> None: ...

    @abstractmethod
    def opened(self, replicates: int) -> Any:
        """What its analyses are given."""

    @cached_property
    def tokens(self) -> float:
        """The work of one replicate, for a model of a guessed size."""
        return self.cost(None).tokens

    @property
    def dataset(self) -> Path:
        return RESULTS / "datasets" / f"{self.stem}.json"

    @property
    def link(self) -> Path:
        """Names the folder of the resolved run, or says why there is none."""
        return RESULTS / "runs" / f"{self.stem}.json"


@dataclass(frozen=True, eq=False)
class Request:
    """The first so many replicates of a run, for one experiment."""

    experiment: str
    run: Planned
    replicates: int
    given: str = "{}"  # JSON: a plugin's own settings. Without a design of its own, they are no part of its run

    def table(self, analysis: Analysis) -> "Table":
        return Table(self.run, self.replicates, analysis, self.given)


@dataclass(frozen=True, eq=False)
class Table:
    run: Planned
    replicates: int
    analysis: Analysis
    given: str = "{}"

    @property
    def model(self) -> StudyModel:
        return self.run.model

    @property
    def path(self) -> Path:
        return self.manifest

    @property
    def settings(self) -> tuple[FitSettings | ProbeSettings, ...]:
        section = self.analysis.settings
        return (getattr(self.run.model.config, section),) if section else ()

    @cached_property
    def manifest(self) -> Path:
        stem = self.run.stem
        key = digest(stem.name, self.replicates, self.given, self.settings, code_of(self.analysis.tabulate))
        return RESULTS / "tables" / stem.parent / f"{self.analysis.name}-{self.run.label}-{key}.json"


@dataclass(frozen=True, eq=False)
class Shard:
    run: Planned
    replicates: range

    @property
    def model(self) -> StudyModel:
        return self.run.model

    @property
    def path(self) -> Path:
        """Names it among a study's work. There is no such file."""
        return RESULTS / "jobs" / f"{self.run.stem}.{self.replicates.start}-{self.replicates.stop - 1}.shard"
