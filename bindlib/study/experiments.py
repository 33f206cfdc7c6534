"""The experiments: what each entry of the config may say, and the designs that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from bindlib.errors import BindlibError
from bindlib.store.specs import Design, from_the_end
from bindlib.study.config import Config, Entry, choose_from

Settings = dict[str, Any]  # an entry with its defaults filled in

_COMMON = ("models", "tasks", "t_entity", "n_groups", "replicates")
_REBIND: Settings = {"design": None, "contexts": None, "pairs": None}


@dataclass(frozen=True)
class Experiment:
    designs: Callable[[Design, Settings], list[Design]]  # from the plain design of one target and n
    defaults: Settings = field(default_factory=lambda: _REBIND)  # its own keys; None inherits or means "all"
    least_replicates: int = 1  # unless an entry says otherwise


def _just(**changes: Any) -> Callable[[Design, Settings], list[Design]]:
    return lambda plain, _: [replace(plain, **changes)]


def _fillers(plain: Design, entry: Settings) -> list[Design]:
    return [replace(plain, filler_tokens=tokens) for tokens in sorted({0, *entry["filler_tokens"]})]


def _lengths(plain: Design, entry: Settings) -> list[Design]:
    largest = max(entry["n_groups"])
    return [plain, replace(plain, pad_to=largest)] if plain.n_groups < largest else [plain]


def _both_samplings(plain: Design, entry: Settings) -> list[Design]:
    crossed = Design("crossed", plain.n_groups, plain.t_entity, contexts=entry["contexts"])
    return [crossed, replace(crossed, kind="paired", contexts=None, pairs=entry["pairs"])]


def _heads(plain: Design, entry: Settings) -> list[Design]:
    return [replace(plain, kind="heads", shifts=tuple(range(-entry["radius"], entry["radius"] + 1)))]


def _choices(plain: Design, entry: Settings) -> list[Design]:
    """ℓ and the model's own offsets are always among them, since the others are compared with those."""
    offsets = tuple(sorted({from_the_end(some) for some in entry["offsets"]}))
    shifts, layers = tuple(sorted({0, *entry["shifts"]})), tuple(sorted(set(entry["layers"])))
    return [replace(plain, shifts=shifts, layers=layers, offsets=offsets, keep_ties=True, score_counterfactuals=True)]


EXPERIMENTS = {
    "grid": Experiment(_just()),
    "layer_sweep": Experiment(_just(kind="crossed"), {"contexts": None, "layer_step": 1}),
    "agreement": Experiment(_just(), {"design": None, "t_entity": ["first", "last"]}),
    "robustness": Experiment(
        _choices, _REBIND | {"shifts": [-2, -1, 0, 1], "layers": [], "offsets": [[-1], [-1, -2, -3, -4]]}
    ),
    "across_tasks": Experiment(_just()),
    "across_models": Experiment(_just()),
    "group_count": Experiment(_just()),
    "after_retrieval": Experiment(_just(shifts=(1, 2))),
    "target_knockout": Experiment(_just(shifts=(0, 1), cut_target=True)),
    "paraphrases": Experiment(lambda plain, _: [plain, replace(plain, paraphrase=True)]),
    "filler_padding": Experiment(_fillers, _REBIND | {"filler_tokens": [10, 50]}),
    "length_control": Experiment(_lengths),
    "design_control": Experiment(_both_samplings, {"contexts": None, "pairs": 100}, least_replicates=20),
    "absent_entities": Experiment(
        _just(kind="absent", shifts=(0, 1), absent=("none", "query", "target", "both")), {"contexts": 4}
    ),
    "entity_swaps": Experiment(_just(kind="swaps"), {"contexts": 1, "layer_step": 1, "t_entity": ["first", "last"]}),
    "attention_paths": Experiment(
        _just(kind="knockout"), {"contexts": 4, "layer_step": 4, "t_entity": ["first", "last"]}
    ),
    "probes": Experiment(_just(kind="states"), {"contexts": 6, "layer_step": 2}),
    "natural_errors": Experiment(_just(kind="clean"), {"contexts": 10}),
    "attention_heads": Experiment(_heads, {"contexts": 3, "radius": 2}),
}


def entries_of(config: Config, name: str) -> list[Settings]:
    experiment, study = EXPERIMENTS[name], config.study
    inherited = study.model_dump() | {"n_groups": [study.n_groups]}
    inherited["replicates"] = max(study.replicates, experiment.least_replicates)
    if name == "layer_sweep":  # by default it is of the condition in which ℓ is found
        found = config.localization
        inherited |= {"tasks": [found.task], "t_entity": ["last"], **found.model_dump(exclude={"task"})}
    inherited |= {key: value for key, value in experiment.defaults.items() if value is not None}
    allowed, entries = list(dict.fromkeys([*_COMMON, *experiment.defaults])), []
    for entry in config.experiments.get(name, [Entry()]):
        given = entry.model_dump(exclude_none=True)
        if foreign := [key for key in given if key not in allowed]:
            raise BindlibError(
                f"There is no setting `experiments.{name}.{foreign[0]}`. {choose_from(foreign[0], allowed)}"
            )
        entries.append(dict.fromkeys(Entry.model_fields) | inherited | given)
        if "pairs" in given and "design" in allowed and entries[-1]["design"] != "paired":
            raise BindlibError(f"`experiments.{name}.pairs` is {given['pairs']}, but needs `design: paired`. Add that.")
    return entries


def designs_of(name: str, entry: Settings, n_groups: int, t_entity: int) -> list[Design]:
    experiment = EXPERIMENTS[name]
    plain = Design("crossed", n_groups, t_entity, contexts=entry["contexts"], layer_step=entry["layer_step"])
    if "design" in experiment.defaults and entry["design"] == "paired":
        # As many rows as `contexts` would give, unless `pairs` says otherwise.
        pairs = entry["pairs"] or (entry["contexts"] and entry["contexts"] ** 2 * n_groups)
        plain = replace(plain, kind="paired", contexts=None, pairs=pairs)
    return experiment.designs(plain, entry)
