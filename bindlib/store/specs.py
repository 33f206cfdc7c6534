"""Specs: exactly what determines a result, and the hash that names it.

A field at its default is left out of the hash, so a later release can add fields without renaming
any result. For the same reason a default here must never change.
"""

import hashlib
import json
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, get_args

Style = Literal["paper", "prefill", "completion"]
Form = Literal["spaced", "bare", "spaced_capitalized", "bare_capitalized"]
FORMS: tuple[Form, ...] = get_args(Form)
Forms = tuple[tuple[int, ...], ...]  # for each word, its scored token and then the first tokens of its other forms
Dtype = Literal["float32", "bfloat16", "float16"]
Engine = Literal["fast", "reference"]
Streaming = bool | Literal["auto"]  # it changes no number, and so is in no spec

# Raise a version when stored numbers change; tests/test_golden.py fails until you do.
ENGINE_VERSION = 1
FRAME_VERSION = 1  # of what is read from a chat template; replicates whose prompts stay the same are kept

RANDOM = "random:"  # a source may be this and the name of a shape, for random weights

COARSE_STEP = 4  # of a sweep, far before ℓ, where a row costs most and shows least

MIN_GROUPS = 3
MAX_GROUPS = 64
MAX_REPLICATES = 10_000
MAX_WIDTH = 16
MAX_GRID_ROWS = 5_000_000  # width² × n³


@dataclass(frozen=True)
class ModelSpec:
    """Which weights, and the arithmetic that runs them."""

    source: str = field(compare=False)  # a hub name or a folder; a folder may move, so it is not hashed
    origin: str  # the hub name, or the digest of the folder's files
    revision: str | None = None
    dtype: Dtype = "float32"
    engine: Engine = "fast"
    options: str = "{}"  # JSON: further arguments of `from_pretrained`
    trust_remote_code: bool = False


@dataclass(frozen=True)
class Prompting:
    """How a task is put to a model, and which tokens are patched and scored."""

    style: Style
    form: Form = "spaced"
    instruction: str | None = None  # replaces the task's own
    offsets: tuple[int, ...] = (-1,)
    all_forms: bool = False  # whether the other forms are scored together with `form`


@dataclass(frozen=True)
class Design:
    """An experiment's prompts and interventions, for any task and model."""

    kind: str  # the name of a built-in design, or of a plugin
    n_groups: int
    t_entity: int  # counted from 1
    contexts: int | None = None  # contexts drawn per replicate; None: n, which is the whole grid
    pairs: int | None = None  # `paired` only: pairs per replicate; None: one per cell
    shifts: tuple[int, ...] = (0,)  # the layers to patch, as distances from ℓ
    layer_step: int | None = None  # if set, every k-th layer of the model instead, with this k
    filler_tokens: int = 0  # per gap between groups
    pad_to: int | None = None  # fill up to the length of a context with this many groups
    paraphrase: bool = False
    absent: tuple[str, ...] = ()  # `absent` only: its conditions, of none, query, target and both
    layers: tuple[int, ...] = ()  # further layers to patch, by their index
    offsets: tuple[tuple[int, ...], ...] = ()  # further sets of tokens to patch, beside the model's own
    width: int = 1  # `crossed` only: this many sets of originals meet as many sets of counterfactuals
    settings: str = "{}"  # JSON: a plugin's own; in a stored spec, those that seed its draws
    fine: bool = False  # with `layer_step`: also every layer from a quarter of the depth before ℓ on
    own: tuple[tuple[str, Any], ...] = ()  # one experiment's further settings, which are stored like the fields above

    def changed(self, **changes: Any) -> "Design":
        """A name that is no field becomes one of its `own` settings."""
        known = {name: value for name, value in changes.items() if name in self.__dataclass_fields__}
        own = dict(self.own) | {name: value for name, value in changes.items() if name not in known}
        return replace(self, **known, own=tuple(sorted(own.items())))

    @property
    def needs_layer(self) -> bool:
        return self.kind != "clean" and self.layer_step is None


@dataclass(frozen=True)
class RunSpec:
    """A run with nothing left to decide. Its replicates are stored under this spec's hash."""

    model: ModelSpec
    commit: str | None
    task: str
    words: str  # the digest of the task's words that this design uses
    design: Design
    prompting: Prompting
    layer: int | None  # ℓ, if the design needs it
    seed: int
    versions: tuple[int, int | str]  # the engine's, and the design's; a plugin's is the digest of its first draw
    frame: str | None = None  # the digest of any further text in the prompts, such as a chat template's
    untied: bool = False  # whether an adapter parts the head from the embedding that it was tied to
    forms: Forms = ()  # if all of them are scored

    @property
    def essential(self) -> "RunSpec":
        """Without what changes no number: the name by which the commit was asked for, and unused instructions."""
        instruction = None if self.prompting.style == "completion" else self.prompting.instruction
        return replace(
            self, model=replace(self.model, revision=None), prompting=replace(self.prompting, instruction=instruction)
        )

    @property
    def without_plugin(self) -> "RunSpec":
        """Without a plugin's settings and version, which change no number unless they change what is drawn."""
        return replace(self, design=replace(self.design, settings="{}"), versions=(self.versions[0], ""))

    def may_be(self, other: "RunSpec") -> bool:
        """Whether a stored run has the other's results wherever it has drawn the same prompts and rows."""
        return replace(self, frame=self.frame or other.frame).essential.without_plugin == other.without_plugin


@dataclass(frozen=True)
class FitSettings:
    """How the mixture is fitted. The defaults are the paper's (§E)."""

    learning_rate: float = 0.05
    batch_size: int = 512
    max_epochs: int = 2000
    patience: int = 200
    positional: Literal["density", "bump"] = "density"
    kl_floor: float = 1e-8

    def __post_init__(self) -> None:
        _require_positive(self, "learning_rate", "batch_size", "max_epochs", "patience", "kl_floor")


@dataclass(frozen=True)
class ProbeSettings:
    """How the logistic probes are trained."""

    regularization: float = 1.0  # the inverse of scikit-learn's C
    max_iterations: int = 200

    def __post_init__(self) -> None:
        _require_positive(self, "regularization", "max_iterations")


def _require_positive(settings: object, *names: str) -> None:
    for name in names:
        if not 0 < (value := getattr(settings, name)) < float("inf"):
            raise ValueError(f"{name} is {value}, but must be a number above 0")


def from_the_end(offsets: list[int]) -> tuple[int, ...]:
    """Offsets as a spec holds them."""
    return tuple(sorted(set(offsets), reverse=True))


def canonical(value: Any) -> Any:
    """The JSON form of a spec."""
    if is_dataclass(value):
        given = ((f, getattr(value, f.name)) for f in fields(value) if f.compare)
        stored = {f.name: canonical(item) for f, item in given if item != f.default}
        own = stored.pop("own", ()) if isinstance(value, Design) else ()
        return stored | dict(own)
    if isinstance(value, dict):
        return {key: canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    return value


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(canonical(parts), sort_keys=True).encode()).hexdigest()[:12]


def parse_design(stored: dict[str, Any]) -> Design:
    return Design("", 0, 0).changed(**{key: _frozen(item) for key, item in stored.items()})


def parse_run_spec(stored: dict[str, Any]) -> RunSpec:
    nested = {
        "model": ModelSpec(source=stored["model"]["origin"], **stored["model"]),
        "design": parse_design(stored["design"]),
        "prompting": _parse(Prompting, stored["prompting"]),
    }
    return _parse(RunSpec, stored | nested)


def _parse(spec: type, stored: dict[str, Any]) -> Any:
    return spec(**{key: _frozen(item) for key, item in stored.items()})


def _frozen(item: Any) -> Any:
    return tuple(map(_frozen, item)) if isinstance(item, list) else item
