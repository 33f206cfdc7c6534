"""What an experiment's file declares: its settings, its design, and its figures with their tables."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from bindlib.designs import KINDS
from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.errors import BindlibError
from bindlib.store.specs import Design, digest
from bindlib.study.code import code_of
from bindlib.study.config import Config
from bindlib.tasks.task import Task

Settings = dict[str, Any]  # an entry of the config, with its defaults filled in
Function = Callable[..., Any]
Variants = Callable[[Design, Settings, Task], list[Design]]

STEPS = Path("results", "steps")
COMMON = ("models", "tasks", "t_entity", "n_groups", "replicates")  # the keys of every experiment
REBIND: Settings = {"design": None, "width": None, "contexts": None, "pairs": None}  # None inherits, or means all


@dataclass(frozen=True)
class Setting:
    """A default, with a type for pydantic to check, where the default's own type would let too much through."""

    default: Any
    type: Any


@dataclass(frozen=True)
class Analysis:
    """`tabulate(run)` gives small tables by their names."""

    tabulate: Function
    settings: Literal["fit", "probes"] | None = None  # a section of the config, which it is given too
    heavy: bool = False  # worth a job on a cluster's queue
    uses_model: bool = False  # it is given `tails` too, and runs where the model does
    further_tokens: Callable[[Size, int], float] | None = None  # of its own use of the model, by the replicates

    @property
    def name(self) -> str:
        """Of its files: its module's or experiment's, or for a plugin its rule's."""
        if (module := self.tabulate.__module__).startswith(("bindlib.analysis.", "bindlib.experiments.")):
            return module.removesuffix(".experiment").removesuffix(".tables").rpartition(".")[2]
        return {"train": "trained_tables", "fit": "heavy_tables", "tabulate": "tables"}[self.rule]

    @property
    def rule(self) -> str:
        return "train" if self.uses_model else "fit" if self.heavy else "tabulate"


@dataclass(frozen=True)
class Step:
    """Tables that need no model. `make` is given the `arguments`, and then the tables of each step in `after`."""

    name: str
    make: Function
    arguments: Sequence[Any] = ()
    after: Sequence["Step"] = ()
    heavy: bool = False

    @property
    def manifest(self) -> Path:
        key = digest(self.arguments, code_of(self.make), [earlier.manifest.name for earlier in self.after])
        return STEPS / ("heavy" if self.heavy else "light") / f"{self.name}-{key}.json"


@dataclass(frozen=True)
class Figure:
    """A target and a page. `plot(results)` gets one result for each run, with the tables of its analyses."""

    name: str
    title: str
    caption: str
    plot: Function
    tables: Sequence[Analysis | Function] = ()  # of the experiment's own runs; with none, only the gate's verdicts
    also: Mapping[str, Sequence[Analysis]] = field(default_factory=dict)  # of other experiments' runs
    beside: Mapping[str, Sequence[Analysis]] = field(default_factory=dict)  # like `also`, but only where built
    paper: str = ""  # where the paper has it
    category: str = "Your experiments"
    rank: int = 1000  # its place in the report
    default: bool = False  # built by `all`
    in_everything: Callable[[Config], bool] = lambda _: True
    steps: Callable[[Config], Sequence[Step]] = lambda _: ()  # if there are any, `plot` is given their tables too

    def __call__(self, *arguments: Any) -> Any:
        return self.plot(*arguments)


def captioned(title: str, tables: Sequence[Analysis | Function] = (), **more: Any) -> Callable[[Function], Figure]:
    """A decorator that makes a figure of a plot. The function's name is its name, and the docstring its caption."""
    return lambda plot: Figure(plot.__name__, title, str(plot.__doc__), plot, tables, **more)


def with_changes(**changes: Any) -> Variants:
    return lambda plain, *_: [plain.changed(**changes)]


@dataclass(frozen=True)
class Experiment:
    """Without a `design` of its own, it runs TargetRebind, unless `variants` names another kind."""

    name: str
    figures: Sequence[Figure]
    settings: Mapping[str, Any] = field(default_factory=lambda: REBIND)  # its own keys, with their defaults
    design: Callable[[Builder], pa.Table] | None = None
    cost: Callable[[Size], Cost] | None = None  # of that design
    variants: Variants = field(default=with_changes())  # the runs of one condition, from its plain design
    inherits: Callable[[Config], Settings] = field(default=lambda _: {})  # in place of what `study` says
    kinds: Sequence[Kind] = ()  # of its own: a built-in experiment gives these in place of `design` and `cost`

    @property
    def defaults(self) -> Settings:
        return {key: given.default if isinstance(given, Setting) else given for key, given in self.settings.items()}

    @property
    def draws_itself(self) -> bool:
        return any(kind.name == self.name for kind in self.kinds)

    def passed_on(self, entry: Settings) -> str:
        """As JSON, those of an entry's settings that no field of a design holds."""
        held = [*COMMON, "contexts", "layer_step", *_layers(entry), *(() if self.draws_itself else REBIND)]
        return json.dumps({key: entry[key] for key in self.settings if key not in held}, sort_keys=True)

    def designs(self, entry: Settings, task: Task, n_groups: int, t_entity: int) -> list[Design]:
        plain = Design("crossed", n_groups, t_entity, contexts=entry["contexts"], layer_step=entry["layer_step"])
        plain = replace(plain, **_layers(entry))
        if self.draws_itself:
            plain = replace(plain, kind=self.name, settings=self.passed_on(entry))
        elif "design" in self.settings and entry["design"] == "paired":
            # As many rows as `contexts` would give, unless `pairs` says otherwise.
            pairs = entry["pairs"] or (entry["contexts"] and entry["contexts"] ** 2 * n_groups)
            plain = replace(plain, kind="paired", contexts=None, pairs=pairs)
        elif "width" in self.settings:
            plain = replace(plain, width=entry["width"])
        return self.variants(plain, entry, task)


def kind_of(design: Design, own: Sequence[Kind]) -> Kind:
    """A shared kind knows no `own` setting, so a design that has one takes its experiment's kind of that name."""
    for kind in own if design.own else (*KINDS.values(), *own):
        if kind.name == design.kind:
            return kind
    raise BindlibError(f"Nothing draws a design of the kind {design.kind!r} with the settings {dict(design.own)}.")


def _layers(entry: Settings) -> Settings:
    return {key: tuple(sorted(set(entry[key]))) for key in ("shifts", "layers") if entry[key] is not None}
