"""Read a task from its YAML file, and refuse one that would give misleading prompts."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from bindlib.errors import BindlibError, within
from bindlib.store.files import is_safe_name
from bindlib.store.text import Unquoted, parse_yaml, read_words
from bindlib.tasks.lists import BUILTIN, read_list
from bindlib.tasks.task import SLOT, Target, Task

MAX_ROLES = 8

_REQUIRED_TEXT = ("clause", "separator", "end")
_OPTIONAL_TEXT = ("last_separator", "introduction", "instruction", "cue", "space")
_KEYS = ("roles", "targets", *_REQUIRED_TEXT, *_OPTIONAL_TEXT, "capitalize", "phrasings", "fillers")


def builtin_tasks() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.yaml"))


def load_task(name: str | Path) -> Task:
    """A built-in task by its name, or any task by the path of its file."""
    path = BUILTIN / f"{name}.yaml" if name in builtin_tasks() else Path(name).expanduser()
    if not path.is_file():
        known = ", ".join(builtin_tasks())
        raise BindlibError(f"There is no task {str(name)!r}. Name a task's YAML file, or one of: {known}.")
    with within(str(path)):
        task = _parse(path)
        _check_templates(task)
        _check_words(task)
    names = _any_word((word for pool in task.pools for word in pool), task.space)
    return replace(task, fillers=tuple(filler for filler in task.fillers if not names.search(filler)))


def _parse(path: Path) -> Task:
    name = re.sub(r"[^\w.+-]+", "-", unicodedata.normalize("NFC", path.stem)).strip("-.+")
    if not is_safe_name(name):
        raise BindlibError("a task is named after its file. Use a name of 1 to 80 letters or digits.")
    file = _mapping(parse_yaml(read_words(path)), "the file", ("roles", "targets", *_REQUIRED_TEXT), _KEYS)
    roles = file["roles"]
    if not isinstance(roles, dict) or not 2 <= len(roles) <= MAX_ROLES:
        raise BindlibError(f"`roles` must give 2 to {MAX_ROLES} roles, each as `name: pool`.")
    text = _templates(file)
    if sorted(order := SLOT.findall(text["clause"])) != sorted(roles):
        raise BindlibError(f"the clause {text['clause']!r} must name each role once: {_slots(roles)}.")
    if (capitalize := str(file.get("capitalize") or "false").lower()) not in ("true", "false"):
        raise BindlibError(f"`capitalize` is {capitalize!r}. Write true or false.")
    if not isinstance(file["targets"], dict) or not file["targets"]:
        raise BindlibError(f"`targets` must give a question and a stem for one or more of: {', '.join(order)}.")
    targets = _mapping(file["targets"], "`targets`", (), order)
    return Task(
        name=name,
        roles=tuple(order),
        pools=tuple(read_list(roles[role], f"the pool '{role}'", path.parent, role) for role in order),
        targets=tuple(_target(targets[role], role) if role in targets else None for role in order),
        capitalize=capitalize == "true",
        phrasings=read_list(file.get("phrasings") or [], "`phrasings`", path.parent),
        fillers=read_list(file.get("fillers") or [], "`fillers`", path.parent),
        **{"last_separator": text["separator"]} | text,
    )


def _mapping(value: Any, where: str, required: Iterable[str], allowed: Iterable[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BindlibError(f"{where} must have the keys {', '.join(required)}.")
    if unknown := [key for key in value if key not in allowed]:
        raise BindlibError(f"{where} has the unknown key {unknown[0]!r}. Use only: {', '.join(allowed)}.")
    if missing := [key for key in required if key not in value]:
        raise BindlibError(f"{where} lacks the key {missing[0]!r}. Add it.")
    return value


def _templates(file: dict[str, Any]) -> dict[str, str]:
    """An optional key that is null, or has nothing after it, is not given."""
    if file.get("space", "") is None:
        raise BindlibError('`space` has no value. Write "" for a language without spaces, or remove the key.')
    given = [*_REQUIRED_TEXT, *(key for key in _OPTIONAL_TEXT if file.get(key) is not None)]
    return {key: _text(file[key], f"`{key}`") for key in given}


def _text(value: Any, where: str) -> str:
    """What stands in quotes is exact, white space too."""
    if value is None:
        raise BindlibError(f'{where} is null or has no value. Write its text in quotes, or "" for none.')
    if not isinstance(value, str):
        raise BindlibError(f"{where} must be text, not a list or a mapping. Put it in quotes.")
    is_trimmed = isinstance(value, Unquoted) and where not in ("`separator`", "`last_separator`", "`end`", "`space`")
    return value.strip() if is_trimmed else str(value)


def _target(value: Any, role: str) -> Target:
    keys = ("question", "stem")
    given = _mapping(value, f"the target '{role}'", keys, keys)
    return Target(*(_text(given[key], f"the {key} for '{role}'") for key in keys))


def _slots(roles: Iterable[str]) -> str:
    return ", ".join(f"{{{role}}}" for role in roles)


def _check_templates(task: Task) -> None:
    for phrasing in task.phrasings:
        if tuple(SLOT.findall(phrasing)) != task.roles:
            raise BindlibError(f"the phrasing {phrasing!r} must name {_slots(task.roles)} once, in that order.")
    for role, target in zip(task.roles, task.targets, strict=True):
        others = [other for other in task.roles if other != role]
        for kind, template in (("question", target.question), ("stem", target.stem)) if target else ():
            named, where = set(SLOT.findall(template)), f"the {kind} for '{role}', {template!r},"
            if role in named:
                raise BindlibError(f"{where} names its own answer. Remove {_slots([role])}.")
            if unknown := named - set(others):
                raise BindlibError(f"{where} names {_slots(unknown)}, not a role. Use {_slots(others)}.")
            if omitted := [other for other in others if other not in named]:
                raise BindlibError(f"{where} omits {_slots(omitted)}. It must name every other role.")


def _check_words(task: Task) -> None:
    home: dict[str, str] = {}
    for role, pool, target in zip(task.roles, task.pools, task.targets, strict=True):
        if not pool:
            raise BindlibError(f"the pool '{role}' is empty. Add its words.")
        for word in pool:
            if (first := home.setdefault(word.casefold(), role)) != role:
                raise BindlibError(f"{word!r} is in the pools '{first}' and '{role}'. Keep it in one.")
        for template in (target.question, target.stem) if target else ():
            # Without spaces between words, a match may be only a part of another word.
            if task.space and (answer := _any_word(pool, task.space).search(SLOT.sub(" ", template))):
                raise BindlibError(f"{template!r} names a possible answer, {answer[0]!r}. Reword it.")


def _any_word(words: Iterable[str], space: str) -> re.Pattern[str]:
    """Matches any of the words. A single letter keeps its case, so that "a" is not box A."""
    choice = "|".join(re.escape(word) if len(word) == 1 else f"(?i:{re.escape(word)})" for word in words)
    return re.compile(rf"(?<!\w)(?:{choice})(?!\w)" if space else choice)
