"""Read a task from its YAML file, and refuse one that would give misleading prompts."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from bindlib.errors import BindlibError
from bindlib.store.files import is_safe_name
from bindlib.tasks.task import SLOT, Target, Task

BUILTIN = Path(__file__).parent / "data"
MAX_FILE_BYTES = 1_000_000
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
    try:
        task = _parse(path)
        _check_templates(task)
        _check_words(task)
    except (BindlibError, yaml.YAMLError) as error:
        raise BindlibError(f"{path}: {error}") from error
    names = _any_word((word for pool in task.pools for word in pool), task.space)
    return replace(task, fillers=tuple(filler for filler in task.fillers if not names.search(filler)))


class TextLoader(yaml.BaseLoader):
    """Reads every scalar as text, so `no` and `007` stay words, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise BindlibError(f"the key {repeated[0]!r} is given twice. Keep one.")
        return super().construct_mapping(node, deep)


def _read(path: Path) -> str:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise BindlibError(f"{path.name} has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Shorten it.")
    try:
        return unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise BindlibError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from error


def _parse(path: Path) -> Task:
    name = re.sub(r"[^\w.+-]+", "-", unicodedata.normalize("NFC", path.stem)).strip("-.+")
    if not is_safe_name(name):
        raise BindlibError("a task is named after its file. Use a name of 1 to 80 letters or digits.")
    file = _mapping(yaml.load(_read(path), TextLoader), "the file", ("roles", "targets", *_REQUIRED_TEXT), _KEYS)
    roles = file["roles"]
    if not isinstance(roles, dict) or not 2 <= len(roles) <= MAX_ROLES:
        raise BindlibError(f"`roles` must give 2 to {MAX_ROLES} roles, each as `name: pool`.")
    text = {key: _text(file[key], key) for key in (*_REQUIRED_TEXT, *_OPTIONAL_TEXT) if key in file}
    if sorted(order := SLOT.findall(text["clause"])) != sorted(roles):
        raise BindlibError(f"the clause {text['clause']!r} must name each role once: {_slots(roles)}.")
    if (capitalize := str(file.get("capitalize", "false")).lower()) not in ("true", "false"):
        raise BindlibError(f"`capitalize` is {capitalize!r}. Write true or false.")
    targets = _mapping(file["targets"], "`targets`", order, order)
    return Task(
        name=name,
        roles=tuple(order),
        pools=tuple(_entries(roles[role], f"the pool '{role}'", path) for role in order),
        targets=tuple(_target(targets[role], role) for role in order),
        capitalize=capitalize == "true",
        phrasings=_entries(file.get("phrasings", []), "`phrasings`", path),
        fillers=_entries(file.get("fillers", []), "`fillers`", path),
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


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise BindlibError(f"{where} must be text, not {value!r}. Put it in quotes.")
    return value if where in ("separator", "last_separator", "end", "space") else value.strip()


def _target(value: Any, role: str) -> Target:
    keys = ("question", "stem")
    given = _mapping(value, f"the target '{role}'", keys, keys)
    return Target(*(_text(given[key], f"the {key} for '{role}'") for key in keys))


def _entries(value: Any, where: str, task_file: Path) -> tuple[str, ...]:
    """An inline list, or the lines of a text file."""
    if isinstance(value, str):
        builtin = value.startswith("builtin/")
        path = BUILTIN / value.removeprefix("builtin/") if builtin else task_file.parent / value
        if not path.is_file():
            raise BindlibError(f"{where} names the file {path}, which is not there. Give a file, or a [list].")
        value, where = _read(path).splitlines(), f"{where} ({path.name})"
    if not isinstance(value, list):
        raise BindlibError(f"{where} must be a list, or the name of a text file.")
    seen: dict[str, str] = {}
    for line in value:
        text = _text(line, f"each entry of {where}")
        if "\t" in text or "\0" in text:
            raise BindlibError(f"{where} has several columns in {text!r}. Give one entry a line, in UTF-8.")
        if (entry := " ".join(text.split())).casefold() in seen:
            raise BindlibError(f"{where} has {entry!r} twice. Keep one.")
        if entry:
            seen[entry.casefold()] = entry
    return tuple(seen.values())


def _slots(roles: Iterable[str]) -> str:
    return ", ".join(f"{{{role}}}" for role in roles)


def _check_templates(task: Task) -> None:
    for phrasing in task.phrasings:
        if tuple(SLOT.findall(phrasing)) != task.roles:
            raise BindlibError(f"the phrasing {phrasing!r} must name {_slots(task.roles)} once, in that order.")
    for role, target in zip(task.roles, task.targets, strict=True):
        others = [other for other in task.roles if other != role]
        for kind, template in (("question", target.question), ("stem", target.stem)):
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
        for template in (target.question, target.stem):
            # Without spaces between words, a match may be only a part of another word.
            if task.space and (answer := _any_word(pool, task.space).search(SLOT.sub(" ", template))):
                raise BindlibError(f"{template!r} names a possible answer, {answer[0]!r}. Reword it.")


def _any_word(words: Iterable[str], space: str) -> re.Pattern[str]:
    """Matches any of the words. A single letter keeps its case, so that "a" is not box A."""
    choice = "|".join(re.escape(word) if len(word) == 1 else f"(?i:{re.escape(word)})" for word in words)
    return re.compile(rf"(?<!\w)(?:{choice})(?!\w)" if space else choice)
