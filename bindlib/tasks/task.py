"""A binding task: every word of its prompts."""

import re
from dataclasses import dataclass, replace

from bindlib.errors import BindlibError
from bindlib.store.specs import MAX_GROUPS, MIN_GROUPS, Design, digest

SLOT = re.compile(r"\{(\w+)\}")  # `{role}` in a template; any other brace is text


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
    targets: tuple[Target, ...]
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

    def words(self, design: Design) -> str:
        """A digest of the words that a design uses, so that editing the others reruns nothing."""
        phrasings = self.phrasings if design.paraphrase else ()
        fillers = self.fillers if design.filler_tokens or design.pad_to else ()
        return digest(replace(self, phrasings=phrasings, fillers=fillers))

    def supports(self, design: Design) -> bool:
        has_fillers = bool(self.fillers) or not (design.filler_tokens or design.pad_to)
        return has_fillers and (bool(self.phrasings) or not design.paraphrase)

    def require_fit(self, design: Design) -> None:
        """Refuse a target or a size that this task cannot give, whatever the tokenizer."""
        if not 1 <= design.t_entity <= len(self.roles):
            choices = ", ".join(f"{number} ({role})" for number, role in enumerate(self.roles, 1))
            raise BindlibError(f"t_entity is {design.t_entity}, but {self.name} has only {choices}. Choose one.")
        if not MIN_GROUPS <= design.n_groups <= MAX_GROUPS:
            raise BindlibError(f"n_groups is {design.n_groups}. Choose from {MIN_GROUPS} to {MAX_GROUPS}.")
        require_enough(self, self.pools, design)


def words_needed(design: Design) -> int:
    """Per pool. An absent entity takes one word more than the groups do."""
    return max(design.n_groups + bool(design.absent), design.pad_to or 0)


def require_enough(task: Task, pools: tuple[tuple[str, ...], ...], design: Design) -> None:
    for role, pool, whole in zip(task.roles, pools, task.pools, strict=True):
        if len(pool) < (needed := words_needed(design)):
            usable = f", of which this tokenizer can use {len(pool)}" if len(pool) < len(whole) else ""
            raise BindlibError(
                f"n_groups is {design.n_groups}, which needs {needed} words, but the pool '{role}' of "
                f"{task.name} has {len(whole)}{usable}. Lower n_groups, or add words to the pool."
            )
