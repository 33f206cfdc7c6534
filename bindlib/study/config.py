"""The config's shape. `config.yaml` explains each key, and the JSON schema is generated from here."""

import difflib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from bindlib.circuits.kinds import question_of
from bindlib.circuits.metrics import Metric
from bindlib.circuits.questions import Question
from bindlib.designs.edits import Edit, Site
from bindlib.errors import BindlibError
from bindlib.store.files import is_safe_name
from bindlib.store.specs import (
    MAX_GROUPS,
    MAX_REPLICATES,
    MAX_WIDTH,
    MIN_GROUPS,
    Dtype,
    Engine,
    FitSettings,
    Form,
    ProbeSettings,
    Streaming,
    Style,
    from_the_end,
)
from bindlib.store.text import as_json

MAX_CHECKPOINTS = 200  # of one model

T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]
Groups = Annotated[int, Field(ge=MIN_GROUPS, le=MAX_GROUPS)]
Replicates = Annotated[int, Field(ge=1, le=MAX_REPLICATES)]
Contexts = Annotated[int, Field(ge=1, le=1000)]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]
Positive = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Targets = Several[Positive | Literal["first", "last", "all"]]
Sampling = Literal["crossed", "paired"]
Offsets = Annotated[Several[Annotated[int, Field(le=-1)]], Field(min_length=1)]


def _arguments(given: Any) -> Any:
    try:
        return json.loads(json.dumps(as_json(given or {})))  # as they stand in a spec
    except TypeError as error:
        raise ValueError(f"{error}; give mappings, lists, numbers and text") from None


Arguments = Annotated[dict[str, Any], BeforeValidator(_arguments)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class ModelConfig(Section):
    source: str
    revision: str | None = None
    revisions: Annotated[Several[str], Field(max_length=MAX_CHECKPOINTS)] = []
    folders: Annotated[Several[str], Field(max_length=MAX_CHECKPOINTS)] = []
    dtype: Dtype = "float32"
    engine: Engine = "fast"
    options: Arguments = {}
    trust_remote_code: bool = False
    prompt: Style | Literal["auto"] = "auto"
    form: Form | Literal["auto"] = "auto"
    instruction: str | None = None
    system: str | None = None
    template_arguments: Arguments = {}
    offsets: Offsets | Literal["auto"] = "auto"
    layer: Index | Literal["auto"] = "auto"
    published_layer: Index | None = None
    beyond_context: bool = False
    gpus: Index | None = None
    gpus_per_copy: Positive = 1
    stream: Streaming = "auto"
    memory_gb: Positive = 16
    minutes: Positive = 120

    @property
    def given_offsets(self) -> tuple[int, ...] | None:
        return None if self.offsets == "auto" else from_the_end(self.offsets)

    @field_validator("options")
    @classmethod
    def _leave_settings_and_secrets_out(cls, options: dict[str, Any]) -> dict[str, Any]:
        if options.keys() & {"token", "use_auth_token"}:
            raise ValueError("a token must not stand in a config; set HF_TOKEN instead")
        if taken := options.keys() & {*cls.model_fields, "torch_dtype", "attn_implementation"}:
            raise ValueError(f"bindlib sets {min(taken)} itself; remove it from the options")
        return options

    @model_validator(mode="before")
    @classmethod
    def _let_folders_stand_for_a_source(cls, given: Any) -> Any:
        return {"source": ""} | given if isinstance(given, dict) and given.get("folders") else given

    @model_validator(mode="after")
    def _name_its_weights_once(self) -> "ModelConfig":
        if not (self.source or self.folders):
            raise ValueError("its `source` is empty; give a hub name or a folder")
        if sum(map(bool, (self.revision, self.revisions, self.folders))) > 1 or (self.source and self.folders):
            raise ValueError("give a `source` with at most one of `revision` and `revisions`, or else `folders` alone")
        if self.stream is True and self.gpus_per_copy > 1:
            raise ValueError("a copy that is streamed runs on one GPU; remove `gpus_per_copy` or `stream`")
        return self


class StudyConfig(Section):
    models: Annotated[Several[str], Field(min_length=1)]
    tasks: Annotated[Several[str], Field(min_length=1)]
    t_entity: Annotated[Targets, Field(min_length=1)]
    n_groups: Groups
    replicates: Replicates
    design: Sampling
    width: Width = 1


class Entry(Section):
    """Part of an experiment. What it leaves out comes from `study`, or from the experiment's defaults."""

    model_config = ConfigDict(extra="allow")  # an experiment has keys of its own, and checks them

    models: Several[str] | None = None
    tasks: Several[str] | None = None
    t_entity: Targets | None = None
    n_groups: Several[Groups] | None = None
    replicates: Replicates | None = None
    design: Sampling | None = None
    width: Width | None = None
    contexts: Contexts | None = None
    pairs: Annotated[int, Field(ge=1, le=100_000)] | None = None
    layer_step: Positive | None = None
    shifts: Several[Annotated[int, Field(ge=-200, le=200)]] | None = None
    layers: Several[Index] | None = None


Position = int | str  # a token's index, "last" or a mark; alone, also "all" or "each"
Positions = Annotated[Several[Position], Field(min_length=1)]
Source = Literal["counterfactual", "mean", "zero"]


class Settings(Section):
    """Of a question about a user's prompts, in Python or under `scans`. Each kind takes some, and has its defaults."""

    site: Annotated[str, Field(pattern=r"[^:]$")] | None = None
    positions: Positions | None = None
    layers: Annotated[Several[Index], Field(min_length=1)] | None = None
    source: Source | None = None
    ablation: Source | None = None
    metric: Metric | None = None
    method: Literal["exact", "attribution"] | None = None
    steps: Annotated[int, Field(ge=1, le=1000)] | None = None
    checks: Annotated[int, Field(ge=1, le=10_000)] | None = None
    size: Annotated[int, Field(ge=1, le=4096)] | None = None
    joined: Annotated[int, Field(ge=0, le=256)] | None = None
    controls: Annotated[int, Field(ge=1, le=100)] | None = None
    held_out: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: Index | None = None
    top: Annotated[int, Field(ge=1, le=1000)] | None = None


class SiteConfig(Section):
    kind: str
    layer: Index
    head: Several[Index] | None = None
    positions: Positions = ["all"]

    @property
    def site(self) -> Site:
        return Site(self.kind, self.layer, self.head, _or_all(self.positions))


class EditConfig(SiteConfig):
    source: Source | list[float] = "counterfactual"
    add: list[float] | None = None
    cut: Positions | None = None
    scale: float | None = None

    @property
    def edit(self) -> Edit:
        return Edit(self.site, self.source, add=self.add, cut=self.cut and _or_all(self.cut), scale=self.scale)


def _or_all(positions: list[Position]) -> Any:
    return "all" if positions == ["all"] else positions


class ScanConfig(Settings):
    model: str
    pairs: str
    kind: Literal["scan", "intervene", "keep_only", "find_circuit", "record", "lens"] = "scan"
    to: Literal["logits"] | Several[SiteConfig] = []
    sites: Several[SiteConfig] = []
    edits: Several[EditConfig] = []
    interventions: dict[str, Several[EditConfig]] = {}

    @property
    def question(self) -> Question:
        objects = {
            "to": self.to if isinstance(self.to, str) else [one.site for one in self.to],
            "sites": [one.site for one in self.sites],
            "edits": [one.edit for one in self.edits],
            "interventions": {name: [one.edit for one in edits] for name, edits in self.interventions.items()},
        }
        settings = {name: getattr(self, name) for name in Settings.model_fields}
        return question_of(self.kind, settings | {name: given or None for name, given in objects.items()})


class LocalizationConfig(Section):
    task: str = "boxes"
    replicates: Replicates = 4
    contexts: Contexts = 4


class GateConfig(Section):
    min_accuracy: Share = 0.5
    warn_accuracy: Share = 0.8
    min_mass: Share = 0.01
    replicates: Replicates = 6
    contexts: Contexts = 2


class ComputeConfig(Section):
    """Resources. None of these is part of any spec."""

    gpus: Index = 0
    allow_cpu: bool = False
    apple_gpu: bool = False
    threads: Positive = 8
    batch_tokens: Positive | None = None
    shard_tokens: Positive | None = None
    cache: str | None = None

    def use_cache(self) -> None:
        """Call this before the hub's library is first imported, which is when it reads the variable."""
        if self.cache:
            os.environ["HF_HUB_CACHE"] = str(Path(self.cache).expanduser())


class ExportConfig(Section):
    width_inches: Annotated[float, Field(ge=2, le=20)] = 6.5
    font_points: Annotated[float, Field(ge=5, le=24)] = 8
    rows: Positive | None = None


class Config(Section):
    name: str | None = None
    models: dict[str, ModelConfig]
    study: StudyConfig
    experiments: dict[str, Several[Entry]] = {}
    plugins: Several[str] = []
    scans: dict[str, ScanConfig] = {}
    localization: LocalizationConfig = LocalizationConfig()
    gate: GateConfig = GateConfig()
    seed: Index = 0
    fit: FitSettings = FitSettings()
    probes: ProbeSettings = ProbeSettings()
    authors_data: Annotated[str, Field(min_length=1)] | None = None
    export: ExportConfig = ExportConfig()
    compute: ComputeConfig = ComputeConfig()

    @field_validator("name")
    @classmethod
    def _name_a_folder(cls, name: str | None) -> str | None:
        if name is not None and (not is_safe_name(name) or name.endswith(".json")):
            raise ValueError("It names a folder: use up to 80 letters, digits and . _ + -, without .json at the end")
        return name


def validate(given: Mapping[str, Any], section: type[BaseModel] = Config) -> Any:
    """The config, or one section of it, or an error that names the setting, the value and the remedy."""
    try:
        return section.model_validate(given)
    except ValidationError as error:
        raise BindlibError(_explain(error.errors(), given, section)) from None


def choose_from(value: str, known: Any) -> str:
    close = difflib.get_close_matches(value, list(known), 1)
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {', '.join(known)}."


def _explain(problems: list[Any], given: Any, section: type[BaseModel]) -> str:
    # A typo explains a missing key, and why a mapping fits no other member of a union.
    first = min(problems, key=lambda problem: (problem["type"] != "extra_forbidden", problem["type"] == "missing"))
    path = _path(first["loc"], given)
    name = ".".join(path)
    if first["type"] == "missing":
        return f"The setting `{'.'.join(map(str, first['loc']))}` is missing. Add it; config.yaml explains it."
    if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"There is no setting `{name}`. {choose_from(path[-1], _keys(section, first['loc'][:-1]))}"
    # A value that fits no member of a union gives one problem per member.
    same = [problem["msg"] for problem in problems if _path(problem["loc"], given) == path]
    remedy = ", or ".join(
        dict.fromkeys(text.removeprefix("Input should ").removeprefix("Value error, ") for text in same)
    )
    if isinstance(first["input"], dict):  # it might hold a secret
        return f"The setting `{name}` is not valid: {remedy}."
    lead = "It should " if first["msg"].startswith("Input should") else ""
    return f"The setting `{name}` is {first['input']!r:.200}. {lead}{remedy}."


def _path(location: tuple[Any, ...], given: Any) -> list[str]:
    """Pydantic's location, less the steps that are not in the file."""
    path = []
    for step in location:
        if (isinstance(given, dict) and step in given) or (isinstance(given, list) and isinstance(step, int)):
            path.append(str(step))
            given = given[step]
    return path


def _keys(section: type[BaseModel], location: tuple[Any, ...]) -> list[str]:
    schema = node = section.model_json_schema()
    for step in location:
        if "anyOf" in node:  # this step names the member of a union, and only its list has keys
            node = next(member for member in node["anyOf"] if "items" in member)
        else:
            node = node.get("properties", {}).get(step) or node.get("items") or node["additionalProperties"]
        node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    return list(node["properties"])
