"""A scan: each pair is patched at one layer and one position or head at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import polars as pl
import pyarrow as pa

from bindlib.circuits import maps, summary, trials
from bindlib.circuits.questions import Chunk, Pairs, Stage
from bindlib.circuits.trials import MAX_ROWS, Tokenized
from bindlib.designs.edits import Site
from bindlib.designs.kind import Cost
from bindlib.designs.placing import Prompts
from bindlib.errors import BindlibError
from bindlib.figures.chart import Chart
from bindlib.store.results import Tables
from bindlib.store.schemas import EDITS, SCAN, Replicate, as_edits, build_table
from bindlib.tasks.pairs import Pair, in_pair, metric_of, texts_of

if TYPE_CHECKING:
    from bindlib.running.runner import Runner

Cell = tuple[int, int | None, dict[int, int]]  # a layer, a head if there is one, and positions with their sources

_CAPTION = """
Each cell writes one site of each counterfactual into its original. Its colour is the share of the {metric} that this
restores: 0 is the original's, and 1 the counterfactual's. {measures} Hover gives the 95% interval over pairs.

Pairs have one layout if they are equally long and have the same marks or, without marks, first differ at the same
token. A position that counts from the start is pooled only within a layout.
"""
_ONE_ANSWER = "A pair with one answer counts by the log-probability of that whole answer."
_SEVERAL_ANSWERS = """The logit difference is the first answer's logit minus the mean of the others'. If an answer has
several tokens, its pair's answers count by their log-probabilities."""
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Scan:
    """A question of one stage, and that stage's measure."""

    site: str
    positions: str | tuple[int, ...]  # "each", "all", or some; a negative one counts from the end
    layers: tuple[int, ...] | None  # None is all
    version: ClassVar[int] = 1

    def check(self, pairs: Pairs) -> None:
        cells, fetched = self._for(pairs), pairs.subject.fetched
        if outside := [layer for layer in cells.layers if not 0 <= layer < fetched.n_layers]:
            raise BindlibError(
                f"`layers` holds {outside[0]}, but the model has the layers 0 to {fetched.n_layers - 1}."
            )
        if self.site in ("heads", "attention") and not fetched.n_heads:
            raise BindlibError(f"site is {self.site!r}, but the model has no attention heads. Choose another.")
        fewest = 1 if isinstance(self.positions, str) else len(self.positions)  # of a pair that is not yet tokenized
        positions, sites = fewest * len(pairs.texts), len(cells.layers) * len(cells.heads)
        for number in range(len(pairs.texts)):
            prompts = pairs.tokenized(number).prompts
            with in_pair(number):
                positions += len(cells.positions(prompts)) - fewest
            if positions * sites > MAX_ROWS:
                raise BindlibError(
                    f"This scan has at least {positions * sites:,} rows, over the limit of {MAX_ROWS:,}. Take fewer "
                    "pairs, layers or positions."
                )

    def stages(self, texts: Sequence[Pair]) -> list[Stage]:
        return [Stage(range(len(texts)), self, partial(self._cost, texts))]

    def key(self, pairs: Pairs, chunk: Chunk) -> object:
        return [pairs.texts[at] for at in chunk]

    def rows(self, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Iterator[pa.Table]:
        cells, own = self._for(pairs), [list(map(pairs.tokenized, chunk)) for chunk in chunks]
        for at, done in runner.compute(
            lambda at: cells.tables(own[at]), range(len(own)), f"{runner.name}, scan", "chunks"
        ):
            yield cells.rows(own[at], done)

    def tables(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Tables:
        about = {"model": pairs.subject.name, "site": self.site, "metric": metric_of(pairs.texts)}
        described = {"texts": pl.DataFrame(texts_of(pairs.texts)), "about": pl.DataFrame(about)}
        return summary.tabulate(rows[0], pairs.layouts) | described

    def doubts(self, tables: Tables) -> list[str]:
        return summary.doubts(tables["pairs"], tables["about"]["metric"][0])

    def caption(self, texts: Sequence[Pair]) -> str:
        measures = sorted({_ONE_ANSWER if len(pair.answers) == 1 else _SEVERAL_ANSWERS for pair in texts})
        return _CAPTION.format(metric=metric_of(texts), measures=" ".join(measures))

    def chart(self, tables: Tables) -> Chart:
        return maps.scan(tables, tables["about"].row(0, named=True))

    def _for(self, pairs: Pairs) -> "Cells":
        return self._cells(pairs.subject.fetched.n_layers, pairs.subject.fetched.n_heads)

    def _cells(self, n_layers: int, n_heads: int) -> "Cells":
        layers = range(n_layers) if self.layers is None else self.layers
        return Cells(self, layers, range(n_heads) if self.site == "heads" else [None])

    def _cost(self, texts: Sequence[Pair], n_layers: int, n_heads: int) -> Cost:
        """As if the prompts parted in their middle, and a patched token ran through half of the blocks."""
        cells, lengths = (
            self._cells(n_layers, n_heads),
            np.array([len(pair.original) for pair in texts]) / _CHARACTERS_PER_TOKEN,
        )
        if self.positions == "each":
            positions, again = lengths.sum(), (lengths**2).sum() / 8
        elif self.positions == "all":
            positions, again = len(texts), lengths.sum() / 2
        else:
            positions = again = len(texts) * len(self.positions)
        sites = len(cells.layers) * len(cells.heads)
        tokens = 2 * lengths.sum() + sites * again / 2
        return Cost(
            2 * len(texts),
            round(sites * positions),
            tokens,
            lengths.mean(),
            is_exact=False,
            floats=len(texts[0].answers),
        )


@dataclass(frozen=True)
class Cells:
    """A scan's rows for one model."""

    scan: Scan
    layers: Sequence[int]
    heads: Sequence[int | None]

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
            cells = product(self.layers, self.positions(pair.prompts), self.heads)
            layer, position, head = map(list, zip(*cells, strict=True))
            tables.append(
                build_table(
                    SCAN, len(layer), pair=number, layer=layer, position=position, head=head, logits=logits, **clean
                )
            )
        return pa.concat_tables(tables)

    def positions(self, prompts: Prompts) -> dict[int | None, dict[int, int]]:
        """The tokens that each position of the rows stands for."""
        if not isinstance(asked := self.scan.positions, str):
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
            first: [differing(where, first) for where in self.positions(prompts).values()] for first in (False, True)
        }
        return [
            (layer, head, where)
            for layer in self.layers
            for where in kept[layer == 0 and self.scan.site == "residual"]
            for head in self.heads
        ]

    def _edits(self, cells: list[Cell]) -> pa.Array:
        columns = {
            "layer": [layer for layer, _, _ in cells],
            "heads": [None if head is None else [head] for _, head, _ in cells],
            "positions": [list(where) for _, _, where in cells],
            "source_positions": [list(where.values()) for _, _, where in cells],
        }
        edits = build_table(EDITS, len(cells), site=Site(self.scan.site, 0).name, **columns)
        return as_edits(edits, np.ones(len(cells), int))
