"""A binding task: every word of its prompts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from bindlib.errors import BindlibError
from bindlib.store.specs import MAX_GRID_ROWS, MAX_GROUPS, MIN_GROUPS, Design, digest

SLOT = re.compile(r"\{(\w+)\}")  # `{role}` in a template; any other brace is text
_TEMPLATES = ("clause", "introduction", "instruction", "cue")


@dataclass(frozen=True)
class Target:
    """How to ask for one role."""

    question: str
    stem: str  # a begun sentence whose next word is the target


@dataclass(frozen=True)
class Task:
    name: str
    roles: tuple[str, ...]  # in the order of the clause
    pools: tuple[tuple[str, ...], ...]
    targets: tuple[Target | None, ...]  # None for a role that is never asked for
    clause: str
    separator: str
    last_separator: str
    end: str
    introduction: str = ""
    instruction: str = ""
    cue: str = ""
    space: str = " "
    capitalize: bool = False
    phrasings: tuple[str, ...] = ()
    fillers: tuple[str, ...] = ()

    @property
    def asked(self) -> list[int]:
        """Each t_entity that has a question."""
        return [number for number, target in enumerate(self.targets, 1) if target]

    def target(self, t_entity: int) -> Target:
        if not (t_entity in self.asked and (target := self.targets[t_entity - 1])):
            choices = ", ".join(f"{number} ({self.roles[number - 1]})" for number in self.asked)
            raise BindlibError(f"t_entity is {t_entity}, but {self.name} has only {choices} in `targets`. Choose one.")
        return target

    @property
    def trimmed(self) -> "Task":
        """Without white space at the ends of its templates."""
        texts: dict[str, Any] = {name: getattr(self, name).strip() for name in _TEMPLATES}
        targets = tuple(target and Target(target.question.strip(), target.stem.strip()) for target in self.targets)
        return replace(self, targets=targets, **texts)

    def wording(self, design: Design) -> str:
        """A digest of all the text that a design uses, so that editing the rest reruns nothing."""
        phrasings = self.phrasings if design.paraphrase else ()
        fillers = self.fillers if design.filler_tokens or design.pad_to else ()
        return digest(replace(self, phrasings=phrasings, fillers=fillers))

    def words(self, design: Design) -> str:
        """The same without white space at the ends, so that such an edit draws the same entities again."""
        return self.trimmed.wording(design)

    def supports(self, design: Design) -> bool:
        has_fillers = bool(self.fillers) or not (design.filler_tokens or design.pad_to)
        return has_fillers and (bool(self.phrasings) or not design.paraphrase)

    def require_fit(self, design: Design) -> None:
        """Refuse a target or a size that this task cannot give, whatever the tokenizer."""
        self.target(design.t_entity)
        if not MIN_GROUPS <= design.n_groups <= MAX_GROUPS:
            raise BindlibError(f"n_groups is {design.n_groups}. Choose from {MIN_GROUPS} to {MAX_GROUPS}.")
        if design.width**2 * design.n_groups**3 > MAX_GRID_ROWS:
            raise BindlibError(
                f"width {design.width} gives a replicate over {MAX_GRID_ROWS:,} rows. Lower it, or n_groups."
            )
        require_enough(self, self.pools, design, {})


def words_needed(design: Design) -> int:
    """Per pool. An absent entity takes one word more than the groups do."""
    return max(design.n_groups + bool(design.absent), design.pad_to or 0)


def require_enough(task: Task, pools: tuple[tuple[str, ...], ...], design: Design, dropped: Mapping[str, str]) -> None:
    """`pools` are the task's, less the words that a tokenizer has `dropped`."""
    for role, pool, whole in zip(task.roles, pools, task.pools, strict=True):
        if len(pool) < (needed := words_needed(design)):
            lack = f"n_groups is {design.n_groups}, which needs {needed} words, but the pool '{role}' of {task.name}"
            if not (lost := [word for word in whole if word not in pool]):
                raise BindlibError(f"{lack} has {len(whole)}. Lower n_groups, or add words to the pool.")
            raise BindlibError(
                f"{lack} has {len(whole)}, of which this model's tokenizer can use {len(pool)}: for instance "
                f"{lost[-1]!r} {dropped[lost[-1]]}. Lower n_groups, add other words, or take another model."
            )
