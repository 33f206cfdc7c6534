"""Write contexts and questions, and remember which characters each entity occupies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from bindlib.errors import BindlibError
from bindlib.store.specs import Prompting
from bindlib.tasks.task import SLOT, Task
from bindlib.tasks.tokens import Tokenization

Group = tuple[str, ...]
Span = tuple[int, int]


@dataclass(frozen=True)
class Context:
    """A prompt up to the end of its last group."""

    groups: Sequence[Group]
    text: str
    spans: list[list[Span]]  # [group][role]


@dataclass(frozen=True)
class Prompt:
    context: Context
    query_group: int
    text: str
    query_spans: list[Span]  # the entities that the question names


@dataclass(frozen=True)
class Writer:
    """Puts a task at one target into one prompt style."""

    task: Task
    t_entity: int
    prompting: Prompting
    tokenization: Tokenization

    def context(self, groups: Sequence[Group], phrasings: Sequence[str] = (), gaps: Sequence[str] = ()) -> Context:
        """`phrasings` has one clause per group, and `gaps` one filler text after each group but the last."""
        task = self.task
        text = self._frame()[0] + (task.introduction + task.space if task.introduction else "")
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
        task, style = self.task, self.prompting.style
        target, group = task.targets[self.t_entity - 1], context.groups[query_group]
        text = context.text + task.space
        spans: list[Span] = []
        if style != "completion":
            instruction = task.instruction if self.prompting.instruction is None else self.prompting.instruction
            text += instruction + task.space if instruction else ""
            text, spans = self._append(text, target.question, group)
            text += task.space + task.cue if style == "paper" and task.cue else ""
            # A space before the answer belongs to the answer's first token.
            text += self._frame()[1].rstrip(" ") if style == "paper" else self._frame()[1]
        if style != "paper":
            text, in_stem = self._append(text, target.stem, group)
            spans += in_stem
        return Prompt(context, query_group, text, spans)

    def _frame(self) -> Sequence[str]:
        if self.prompting.style == "completion":
            return "", ""
        if self.tokenization.chat is None:
            raise BindlibError(
                f"prompt is '{self.prompting.style}', but the model has no chat template. Use 'completion'."
            )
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
