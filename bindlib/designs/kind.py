"""A kind of design: how to draw one replicate, and what that costs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from bindlib.store.schemas import Replicate
from bindlib.store.specs import Design
from bindlib.tasks.task import Task

if TYPE_CHECKING:
    from bindlib.designs.builder import Builder

_TOKENS_PER_WORD = 1.2
_LAYER = 0.75  # ℓ, as a share of a model's depth


@dataclass(frozen=True)
class Cost:
    """Of one replicate."""

    prompts: int
    rows: int
    tokens: float  # in whole passes: a token through half of the blocks counts as a half
    length: float  # of a prompt, in tokens
    is_exact: bool = True  # whether `rows` is, for the given model; else it is the expected number
    passes: int = 2  # that the reference engine makes for a row: one, and one for any counterfactual
    floats: int | None = None  # that a row stores, if not one per group


@dataclass(frozen=True)
class Size:
    """What an estimate of cost starts from. It needs no tokenizer, and the model's sizes are guesses until `fetch`."""

    design: Design
    task: Task
    n_layers: int = 32
    n_heads: int = 32
    hidden: int = 4096
    offsets: tuple[int, ...] = (-1,)  # the tokens that are patched

    @property
    def n(self) -> int:
        return self.design.n_groups

    @property
    def contexts(self) -> int:
        return self.design.contexts or self.n

    @property
    def layers(self) -> int:
        """How many are patched."""
        design = self.design
        if design.fine:
            return round(0.65 * self.n_layers)
        return -(-self.n_layers // design.layer_step) if design.layer_step else len(design.shifts) + len(design.layers)

    @property
    def context(self) -> float:
        """In tokens, like `question` and `length`."""
        clause = len(self.task.clause.split()) * _TOKENS_PER_WORD
        return (self.design.pad_to or self.n) * clause + self.design.filler_tokens * (self.n - 1)

    @property
    def question(self) -> float:
        return len(self.task.target(self.design.t_entity).stem.split()) * _TOKENS_PER_WORD

    @property
    def length(self) -> float:
        return self.context + self.question

    @property
    def below(self) -> float:
        """The share of the blocks that a counterfactual runs through."""
        return 1.0 if self.design.layer_step else _LAYER

    @property
    def above(self) -> float:
        """The share that a patched token runs through."""
        return 0.4 if self.design.fine else 0.5 if self.design.layer_step else 1 - _LAYER

    @property
    def ending(self) -> int:
        """How many tokens a patched row runs again: all from the first that is patched."""
        return -min(self.offsets)

    def cost(self, prompts: int, rows: int) -> Cost:
        """Of prompts that share nothing, and rows that each patch the ending."""
        return Cost(prompts, rows, prompts * self.length + rows * self.ending * self.above, self.length)


@dataclass(frozen=True)
class Kind:
    name: str
    draw: Callable[["Builder"], pa.Table | Replicate]  # the rows, or both tables if the prompts are no task's
    cost: Callable[[Size], Cost]
    version: int | str = 1  # raise it when the prompts or rows change; a plugin's is the digest of its code
    version_with_offsets: int | None = None  # takes its place where other tokens than the last are patched
    uses_offsets: bool = True
    own_settings_seed: bool = True  # whether a design's `own` settings make it draw other prompts
    aligned: bool = False  # whether each pool keeps only words of one length in tokens

    @property
    def is_plugin(self) -> bool:
        """No version can vouch for a user's code and all that it reads, so its replicates are known by their draws."""
        return isinstance(self.version, str)
