"""A cell is one patch: a site at one position or at all, which may reach the result along one path only."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pyarrow as pa

from bindlib.circuits import metrics
from bindlib.circuits.measuring import Listed, by_gradient, exactly
from bindlib.circuits.questions import Chunk, Pairs
from bindlib.designs.edits import Edit, Site
from bindlib.designs.placing import Means, Prompts, column_of
from bindlib.errors import BindlibError
from bindlib.tasks.marks import is_index

if TYPE_CHECKING:
    from bindlib.running.runner import Runner

MLP = "module:mlp"
SOURCES = {"counterfactual": "the counterfactual's states", "mean": "the counterfactuals' mean", "zero": "zeros"}

Position = int | str | None  # a token's index, "last", a mark, or None for all at once
Receivers = tuple[Site, ...] | Literal["logits"] | None  # None is no path, but a plain patch


@dataclass(frozen=True)
class Cell:
    kind: str
    layer: int
    head: int | None
    position: Position
    to: Receivers = None
    layout: int | None = None  # if it is for the pairs of one layout only

    @property
    def site(self) -> Site:
        return Site(self.kind, self.layer, self.head, "all" if self.position is None else self.position)

    @property
    def name(self) -> str:
        """As a node of a circuit."""
        what = f"MLP {self.layer}" if self.head is None else f"{self.layer}.{self.head}"
        return what if self.position is None else f"{what} at {self.position}"

    def edits(self, prompts: Prompts, source: str, n_heads: int, means: Means | None) -> list[dict[str, Any]]:
        """Without what can change nothing, so there may be none."""
        site = self.site
        edit = prompts.placed(Edit(site, source), n_heads, means)
        kept = prompts.differing(edit) if source == "counterfactual" else set(edit["positions"])
        if self.to is None:
            ends = []
        elif self.to == "logits":
            ends, kept = [prompts.received(None)], kept & {len(prompts.original) - 1}
        else:
            # Along a path, a token takes nothing from another, nor attention from the heads of its own block.
            ends = [prompts.received(one) for one in self.to]
            inputs = [end for end, one in zip(ends, self.to, strict=True) if _may_reach(site, one)]
            kept &= {position for end in inputs for position in end["positions"]}
            later = range(min(kept, default=0), len(prompts.original))
            ends = [some for end in ends if (some := _only(end, later))]
        return [some, *ends] if (some := _only(edit, kept)) else []


def _may_reach(sender: Site, receiver: Site) -> bool:
    is_within = sender.name != "heads" or receiver.kind not in ("residual", "query", "key", "value")
    return sender.layer < receiver.layer or (sender.layer == receiver.layer and is_within)


def _only(edit: dict[str, Any], positions: Container[int]) -> dict[str, Any] | None:
    """A placed edit at those of its positions that are among these, if any are."""
    items = [at for at, position in enumerate(edit["positions"]) if position in positions]
    each = [
        name
        for name in ("positions", "source_positions", "vectors")
        if len(edit.get(name, ())) == len(edit["positions"])
    ]
    return edit | {name: [edit[name][at] for at in items] for name in each} if items else None


@dataclass(frozen=True)
class Patches:
    """A measure of some cells, which its rows know by their numbers. A pair's first row has none, and no patch."""

    cells: tuple[Cell, ...]
    source: str = "counterfactual"
    metric: str = metrics.DEFAULT
    steps: int | None = None  # of a gradient, if they are only estimated
    unseen: frozenset[int] = field(default=frozenset(), compare=False)  # pairs left out of the means, as `key` tells
    version: ClassVar[int] = 1

    def key(self, pairs: Pairs, chunk: Chunk) -> object:
        by_layout = any(cell.layout is not None for cell in self.cells)
        layouts = [pairs.layout[at] for at in chunk if by_layout]
        return pairs.blind_to(self.unseen).key(chunk, self.source == "mean"), layouts

    def rows(self, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Iterator[pa.Table]:
        pairs = pairs.blind_to(self.unseen)
        if self.steps:
            return by_gradient(self, runner, pairs, chunks, self.steps)
        return exactly(self, runner, pairs, chunks, "paths" if any(cell.to for cell in self.cells) else "patches")

    def averaged(self, pairs: Pairs) -> list[Site]:
        return [cell.site for cell in self.cells if self.source == "mean"]

    def listed(self, pairs: Pairs, number: int, means: Means | None) -> Listed:
        prompts, n_heads = pairs.tokenized(number).prompts, pairs.subject.fetched.n_heads
        own = {at: cell for at, cell in enumerate(self.cells) if cell.layout in (None, pairs.layout[number])}
        edits = [cell.edits(prompts, self.source, n_heads, means) for cell in own.values()]
        return Listed(pa.table({"cell": pa.array([None, *own], pa.int32())}), column_of([[], *edits]))


def require_steps_fit(steps: int, source: str) -> None:
    if steps > 1 and source != "counterfactual":
        raise BindlibError(
            f"steps is {steps}, but steps lead from the original to its counterfactual, and source is {source!r}. "
            "Leave either out."
        )


def position_column(positions: Sequence[Position]) -> pa.Array:
    """Of texts, if any is a mark."""
    if any(isinstance(one, str) for one in positions):
        return pa.array([None if one is None else str(one) for one in positions], pa.string())
    return pa.array(positions, pa.int32())


def position_from(listed: Position) -> Position:
    return int(listed) if isinstance(listed, str) and is_index(listed) else listed
