"""A scan: any prompt pairs, patched at each layer and position or head. It is two tables, like any other design."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa

from bindlib.designs import trials
from bindlib.designs.edits import Site
from bindlib.designs.placing import Prompts
from bindlib.designs.trials import MAX_ROWS, Tokenized
from bindlib.errors import BindlibError
from bindlib.store.schemas import EDITS, SCAN, Replicate, as_edits, build_table
from bindlib.store.specs import ScanSpec
from bindlib.tasks.pairs import Pair, in_pair
from bindlib.tasks.tokens import Tokenization

VERSION = 1

Cell = tuple[int, int | None, dict[int, int]]  # a layer, a head if there is one, and positions with their sources


def early_fault(pair: Pair, tokenization: Tokenization) -> str | None:
    """What is wrong with a pair's rows in a chunk whose name has no commit. Those scored `following` as it is."""
    scored = tokenization.following(pair.original, pair.answers)
    if len(scored) == len(scored[0]) == 1:
        return "a single answer is scored by its logit, and not by its log-probability"
    if scored != list(map(tokenization.spaced_as, pair.answers, scored)):
        return "an answer is scored with a space before it that it does not have"
    return None


@dataclass(frozen=True)
class ScanDataset:
    """A scan for one model."""

    spec: ScanSpec
    tokenization: Tokenization
    n_layers: int
    n_heads: int
    beyond_context: bool = False

    def __post_init__(self) -> None:
        if outside := [layer for layer in self.layers if not 0 <= layer < self.n_layers]:
            raise BindlibError(f"`layers` holds {outside[0]}, but the model has the layers 0 to {self.n_layers - 1}.")
        if self.spec.site in ("heads", "attention") and not self.n_heads:
            raise BindlibError(f"site is {self.spec.site!r}, but the model has no attention heads. Choose another.")

    @property
    def layers(self) -> Sequence[int]:
        return range(self.n_layers) if self.spec.layers is None else self.spec.layers

    @property
    def heads(self) -> Sequence[int | None]:
        return range(self.n_heads) if self.spec.site == "heads" else [None]

    def tokenize(self, pairs: Sequence[Pair]) -> list[Tokenized]:
        """Whatever is wrong with a pair is found here, before the model runs."""
        asked, sites = self.spec.positions, len(self.layers) * len(self.heads)
        fewest = 1 if isinstance(asked, str) else len(asked)  # positions of a pair that is not yet tokenized
        tokenized, positions = [], fewest * len(pairs)
        for number, pair in enumerate(pairs):
            with in_pair(number):
                tokenized.append(trials.tokenized(pair, self.tokenization, self.beyond_context))
                positions += len(self._positions(tokenized[-1].prompts)) - fewest
            if positions * sites > MAX_ROWS:
                raise BindlibError(
                    f"This scan has at least {positions * sites:,} rows, over the limit of {MAX_ROWS:,}. Take fewer "
                    "pairs, layers or positions."
                )
        return tokenized

    def tables(self, pairs: Sequence[Tokenized]) -> Replicate:
        """Only the patches that can change something are run."""
        return trials.tables(
            pairs, [self._edits([cell for cell in self._cells(pair.prompts) if cell[2]]) for pair in pairs]
        )

    def rows(self, pairs: Sequence[Tokenized], done: Replicate) -> pa.Table:
        """From the tables with their results."""
        were_run, tables = [np.array([bool(where) for _, _, where in self._cells(pair.prompts)]) for pair in pairs], []
        scored = trials.scores(pairs, [int(was_run.sum()) for was_run in were_run], done)
        for number, (pair, was_run, (patched, clean)) in enumerate(zip(pairs, were_run, scored, strict=True)):
            logits = np.tile(np.float32(clean["original_logits"]), (len(was_run), 1))
            logits[was_run] = patched
            cells = product(self.layers, self._positions(pair.prompts), self.heads)
            layer, position, head = map(list, zip(*cells, strict=True))
            tables.append(
                build_table(
                    SCAN, len(layer), pair=number, layer=layer, position=position, head=head, logits=logits, **clean
                )
            )
        return pa.concat_tables(tables)

    def _positions(self, prompts: Prompts) -> dict[int | None, dict[int, int]]:
        """The tokens that each position of the rows stands for."""
        if not isinstance(asked := self.spec.positions, str):
            return {at: prompts.in_both((at,)) for at in asked}
        every = prompts.in_both("all")
        return {None: every} if asked == "all" else {at: {at: at} for at in every}

    def _cells(self, prompts: Prompts) -> list[Cell]:
        """Each row's layer, its head, and those of its positions at which the two prompts can differ."""
        shared, original, counterfactual = prompts.shared, prompts.original, prompts.counterfactual or []

        def differing(where: dict[int, int], is_embedding: bool) -> dict[int, int]:
            same = {
                at
                for at in where
                if at == where[at] and (original[at] == counterfactual[at] if is_embedding else at < shared)
            }
            return {at: source for at, source in where.items() if at not in same}

        kept = {
            first: [differing(where, first) for where in self._positions(prompts).values()] for first in (False, True)
        }
        return [
            (layer, head, where)
            for layer in self.layers
            for where in kept[layer == 0 and self.spec.site == "residual"]
            for head in self.heads
        ]

    def _edits(self, cells: list[Cell]) -> pa.Array:
        columns = {
            "layer": [layer for layer, _, _ in cells],
            "heads": [None if head is None else [head] for _, head, _ in cells],
            "positions": [list(where) for _, _, where in cells],
            "source_positions": [list(where.values()) for _, _, where in cells],
        }
        edits = build_table(EDITS, len(cells), site=Site(self.spec.site, 0).name, **columns)
        return as_edits(edits, np.ones(len(cells), int))
