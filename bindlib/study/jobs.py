"""The units of work in a study. Each one's path holds the hash of all that determines it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bindlib.designs import KINDS
from bindlib.designs.kind import Kind, Size
from bindlib.errors import BindlibError
from bindlib.store.layout import label
from bindlib.store.specs import ENGINE_VERSION, FRAME_VERSION, Design, FitSettings, ModelSpec, ProbeSettings, digest
from bindlib.study.code import code_of
from bindlib.study.config import Config, ModelConfig
from bindlib.study.experiment import Analysis
from bindlib.study.preparation import sweep_designs
from bindlib.tasks.task import Task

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


@dataclass(frozen=True, eq=False)
class Planned:
    """A run as configured. Its style, scored form and layer are known only once its gate has run."""

    condition: Condition
    design: Design
    kind: Kind

    @cached_property
    def tokens(self) -> float:
        """The work of one replicate."""
        return self.kind.cost(Size(self.design, self.condition.task)).tokens

    @cached_property
    def stem(self) -> Path:
        condition, design = self.condition, self.design
        key = digest(condition.verdict.name, condition.task.wording(design), design, self.kind.version)
        return Path(condition.model.name, condition.task.name, f"{label(design)}-{key}")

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

    def table(self, analysis: Analysis) -> "Table":
        return Table(self.run, self.replicates, analysis)


@dataclass(frozen=True, eq=False)
class Table:
    run: Planned
    replicates: int
    analysis: Analysis

    @property
    def model(self) -> StudyModel:
        return self.run.condition.model

    @property
    def path(self) -> Path:
        return self.manifest

    @property
    def settings(self) -> tuple[FitSettings | ProbeSettings, ...]:
        section = self.analysis.settings
        return (getattr(self.run.condition.model.config, section),) if section else ()

    @cached_property
    def manifest(self) -> Path:
        stem = self.run.stem
        key = digest(stem.name, self.replicates, self.settings, code_of(self.analysis.tabulate))
        return RESULTS / "tables" / stem.parent / f"{self.analysis.name}-{label(self.run.design)}-{key}.json"


@dataclass(frozen=True, eq=False)
class Shard:
    run: Planned
    replicates: range

    @property
    def model(self) -> StudyModel:
        return self.run.condition.model

    @property
    def path(self) -> Path:
        """Names it among a study's work. There is no such file."""
        return RESULTS / "jobs" / f"{self.run.stem}.{self.replicates.start}-{self.replicates.stop - 1}.shard"
