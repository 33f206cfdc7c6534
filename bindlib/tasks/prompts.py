"""Write contexts and questions, and remember which characters each entity occupies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from bindlib.errors import BindlibError
from bindlib.store.specs import Form, Prompting
from bindlib.tasks.task import SLOT, Task
from bindlib.tasks.tokens import Tokenization

Group = tuple[str, ...]
Span = tuple[int, int]

_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Context:
    """A prompt up to the end of its last group."""

    groups: Sequence[Group]
    text: str
    spans: list[list[Span]]  # [group][role]

    def followed_by(self, text: str) -> "Context":
        return Context(self.groups, self.text + text, self.spans)


@dataclass(frozen=True)
class Prompt:
    context: Context
    query_group: int
    text: str
    query_spans: list[Span]  # the entities that the question names
    question_end: int  # where its last word ends; a stem asks the question too


@dataclass(frozen=True)
class Writer:
    """Puts a task at one target into one prompt style."""

    task: Task
    t_entity: int
    prompting: Prompting
    tokenization: Tokenization
    lead: str = ""  # how every answer begins, in whole tokens, such as the space before a digit

    def context(self, groups: Sequence[Group], phrasings: Sequence[str] = (), gaps: Sequence[str] = ()) -> Context:
        """`phrasings` has one clause per group, and `gaps` one filler text after each group but the last."""
        task = self.task
        text = self._frame()[0] + self._spaced(task.introduction)
        spans = []
        for index, group in enumerate(groups):
            clause = phrasings[index] if phrasings else task.clause
            if index > 0:
                text += gaps[index - 1] if gaps else ""
                text += task.separator if index < len(groups) - 1 else task.last_separator
            elif task.capitalize:
                clause = clause[0].upper() + clause[1:]
            text, placed = self._append(text, clause, group)
            spans.append(placed)
        return Context(groups, text + task.end, spans)

    def ask(self, context: Context, query_group: int) -> Prompt:
        text, spans, end = self._question(context, query_group)
        return Prompt(context, query_group, text.rstrip(" ") + self.lead, spans, end)

    def written(self, word: str, form: Form) -> str:
        """An answer, with the space before it. A space that ends a stem belongs to the answer's first token."""
        stem = "" if self.prompting.style == "paper" else self.task.target(self.t_entity).stem
        space = stem.removeprefix(stem.rstrip(" ")) or (" " if form.startswith("spaced") else "")
        return space + (word[0].upper() + word[1:] if form.endswith("capitalized") else word)

    def _question(self, context: Context, query_group: int) -> tuple[str, list[Span], int]:
        task, style = self.task, self.prompting.style
        target, group = task.target(self.t_entity), context.groups[query_group]
        text = context.text + task.space
        spans: list[Span] = []
        if style != "completion":
            given = self.prompting.instruction
            text += self._spaced(task.instruction) if given is None else given and given + task.space
            text, spans = self._append(text, target.question, group)
            asked = text
            text = self._spaced(text) + task.cue if style == "paper" and task.cue else text
            text += self._frame()[1]
        if style != "paper":
            text, in_stem = self._append(text, target.stem, group)
            spans, asked = spans + in_stem, text
        # An entity may be a sign, so the search for the last word begins after them.
        end = spans[-1][1]
        return text, spans, max((word.end() for word in _WORD.finditer(asked, end)), default=end)

    def _spaced(self, text: str) -> str:
        return text + self.task.space if text[-1:].strip() else text

    def _frame(self) -> Sequence[str]:
        if self.prompting.style == "completion":
            return "", ""
        if self.tokenization.chat is None:
            fault = self.tokenization.chat_fault or "the model has no chat template. Use 'completion'."
            raise BindlibError(f"prompt is '{self.prompting.style}', but {fault}")
        return self.tokenization.chat

    def _append(self, text: str, template: str, group: Group) -> tuple[str, list[Span]]:
        """Entities are never read as templates, so one such as `{0}` stays text."""
        opening, slots = _parts(template, self.task.roles)
        text, spans = text + opening, []
        for role, literal in slots:
            spans.append((len(text), len(text) + len(group[role])))
            text += group[role] + literal
        return text, spans


@cache
def _parts(template: str, roles: tuple[str, ...]) -> tuple[str, list[tuple[int, str]]]:
    """The text before the first slot, then each slot's role with the text after it."""
    opening, *rest = SLOT.split(template)
    return opening, list(zip(map(roles.index, rest[::2]), rest[1::2], strict=True))
