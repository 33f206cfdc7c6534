"""An experiment's entries in the config, checked against its settings and with their defaults filled in."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model

from bindlib.errors import BindlibError
from bindlib.store.text import as_json
from bindlib.study.config import Config, Entry, choose_from, validate
from bindlib.study.experiment import COMMON, Experiment, Setting, Settings


def entries_of(config: Config, experiment: Experiment) -> list[Settings]:
    name, own = experiment.name, experiment.defaults
    inherited = config.study.model_dump() | {"n_groups": [config.study.n_groups]} | experiment.inherits(config)
    defaults = validate({key: value for key, value in own.items() if value is not None}, Entry)
    inherited |= defaults.model_dump(exclude_none=True)
    allowed, entries = list(dict.fromkeys([*COMMON, *own])), []
    for entry in config.experiments.get(name, [Entry()]):
        given = entry.model_dump(exclude_none=True)
        if foreign := [key for key in given if key not in allowed]:
            raise BindlibError(
                f"There is no setting `experiments.{name}.{foreign[0]}`. {choose_from(foreign[0], allowed)}"
            )
        entries.append(dict.fromkeys([*Entry.model_fields, *own]) | inherited | given)
        for key, design in (("pairs", "paired"), ("width", "crossed")):
            if key in given and "design" in allowed and entries[-1]["design"] != design:
                raise BindlibError(
                    f"`experiments.{name}.{key}` is {given[key]}, but needs `design: {design}`. Add that."
                )
    return entries


def with_typed_entries(config: Config, experiments: Mapping[str, Experiment]) -> Config:
    """YAML's bare words have no type until an experiment's default gives one, and a job must read the same."""

    def typed(name: str, at: int, entry: Entry) -> Entry:
        own = experiments[name].settings if name in experiments else {}
        extra = {key: value for key, value in (entry.model_extra or {}).items() if key in own and value is not None}
        return entry.model_copy(
            update={key: _typed(extra[key], own[key], f"experiments.{name}.{at}.{key}") for key in extra}
        )

    entries = {name: [typed(name, *entry) for entry in enumerate(given)] for name, given in config.experiments.items()}
    return config.model_copy(update={"experiments": entries})


def _typed(value: Any, default: Any, where: str) -> Any:
    """An experiment's own setting takes the type of its default, unless it states one."""
    if isinstance(default, Setting):
        fields: dict[str, Any] = {where: default.type}
        return getattr(validate({where: value}, create_model("Own", **fields)), where)
    if default in (None, []) or isinstance(default[0] if isinstance(default, list) else default, dict | list):
        return as_json(value)
    kind: Any = type(default)
    if isinstance(default, list):
        kind, value = list[type(default[0])], value if isinstance(value, list) else [value]  # type: ignore[misc]
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise BindlibError(f"The setting `{where}` is {value!r}. Give a value like its default, {default!r}.") from None
