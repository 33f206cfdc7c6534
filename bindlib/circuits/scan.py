"""A scan: each pair is patched at one layer and one position or head at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, ClassVar

import polars as pl
import pyarrow as pa

from bindlib.circuits import metrics, summary
from bindlib.circuits.cells import (
    SOURCES,
    Cell,
    Patches,
    Position,
    Receivers,
    position_column,
    position_from,
    require_steps_fit,
)
from bindlib.circuits.measuring import Listed, by_gradient, exactly
from bindlib.circuits.questions import Chunk, Pairs, Stage, cost_of
from bindlib.circuits.trials import require_few_rows
from bindlib.designs.edits import Edit, Site
from bindlib.designs.kind import Cost
from bindlib.designs.placing import Means, Prompts, column_of
from bindlib.errors import BindlibError, within
from bindlib.store.results import Tables
from bindlib.store.schemas import BY_HEAD
from bindlib.tasks.pairs import Form, Pair, in_pair

if TYPE_CHECKING:
    from bindlib.figures.chart import Chart
    from bindlib.running.runner import Runner

_CAPTION = """
Each cell writes {source} into one site of each original{path}. Its colour is the share of the {metric} that this
restores: 0 is the original's, and 1 the counterfactual's. {measures} Hover gives the 95% interval over pairs.{method}

Pairs have one layout if they are equally long and have the same marks or, without marks, first differ at the same
token. A position that counts from the start is pooled only within a layout.
"""
_ALONG = ", and lets it reach only {} while all other heads keep their outputs"
_ESTIMATED = " The map is an estimate from gradients. Its largest cells were also patched exactly."


@dataclass(frozen=True)
class Scan:
    """A question, and the measure of its first stage. After estimates, a second stage patches the largest exactly."""

    site: str
    positions: str | tuple[int | str, ...]  # "each", "all", or some indices and marks
    layers: tuple[int, ...] | None  # None is all
    source: str = "counterfactual"
    metric: str = metrics.DEFAULT
    to: Receivers = None
    method: str = "exact"
    steps: int = 1
    checks: int = 10
    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if self.method == "exact" and (self.steps, self.checks) != (Scan.steps, Scan.checks):
            raise BindlibError('`steps` and `checks` are for `method="attribution"`. Add that, or leave them out.')
        require_steps_fit(self.steps, self.source)
        if self.to and self.method != "exact":
            raise BindlibError("Paths are patched exactly. Leave `method` out, or `to`.")
        if self.to and self.site in BY_HEAD[1:]:
            raise BindlibError(
                f"site is {self.site!r}, but along a path all heads keep their outputs, so it could have no effect. "
                'Let the path begin at "heads".'
            )
        for site in self.to if isinstance(self.to, tuple) else ():
            if site.name in ("heads", "pattern"):
                raise BindlibError(
                    f"`to` has the kind {site.kind!r}, but along a path all heads keep their outputs. Let it end at "
                    '"query", "key" or "value".'
                )

    @property
    def form(self) -> Form:
        is_restoring = self.source == "counterfactual"
        return Form(self.source != "zero", self.metric != "kl", "counterfactual" if is_restoring else "original")

    def check(self, pairs: Pairs) -> None:
        fetched, (layers, heads) = pairs.subject.fetched, self._grid(*pairs.sizes)
        pairs.require_layers(layers)
        Site(self.site, layers[0]).require_fit(*pairs.sizes)
        receivers = self.to if isinstance(self.to, tuple) else ()
        with within("In `to`"):
            for site in receivers:
                site.require_fit(*pairs.sizes)
        fewest = 1 if isinstance(self.positions, str) else len(self.positions)  # of a pair that is not yet tokenized
        count, asked = fewest * len(pairs.texts), "all" if isinstance(self.positions, str) else self.positions
        for number in range(len(pairs.texts)):
            prompts = pairs.tokenized(number).prompts
            with in_pair(number):
                for positions in [asked] if asked == "all" else asked:
                    prompts.placed(Edit(Site(self.site, 0, None, positions), self.source), fetched.n_heads)
                for site in receivers:
                    prompts.received(site)
                if self.steps > 1:
                    prompts.require_equally_long("since `steps` lead from the one to the other")
                if self.method != "exact" and self.metric == "kl" and prompts.counterfactual is None:
                    raise BindlibError("it has no `counterfactual`, and KL from the original has no gradient. Add one.")
            count += len(self._positions(prompts)) - fewest
            require_few_rows(count * len(layers) * len(heads))

    def stages(self, texts: Sequence[Pair]) -> list[Stage]:
        numbers = range(len(texts))
        first = Stage(numbers, replace(self, checks=Scan.checks), partial(self._cost, texts))
        if self.method == "exact":
            return [first]
        return [first, Stage(numbers, self._checks, lambda *_: cost_of(texts, self.checks, 0.25))]

    def key(self, pairs: Pairs, chunk: Chunk) -> object:
        has_marks = isinstance(self.positions, tuple) and any(isinstance(one, str) for one in self.positions)
        if has_marks or self.to or self.source == "mean":
            return pairs.key(chunk, self.source == "mean")
        return [pairs.texts[at] for at in chunk]

    def rows(self, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Iterator[pa.Table]:
        if self.method == "exact":
            return exactly(self, runner, pairs, chunks, "scan")
        return by_gradient(self, runner, pairs, chunks, self.steps)

    def averaged(self, pairs: Pairs) -> list[Site]:
        positions = "all" if isinstance(self.positions, str) else self.positions
        return [Site(self.site, at, None, positions) for at in self._grid(*pairs.sizes)[0] if self.source == "mean"]

    def listed(self, pairs: Pairs, number: int, means: Means | None) -> Listed:
        prompts, (layers, heads) = pairs.tokenized(number).prompts, self._grid(*pairs.sizes)
        layer, position, head = zip(*product(layers, self._positions(prompts), heads), strict=True)
        cells = (Cell(self.site, *one, self.to) for one in zip(layer, head, position, strict=True))
        edits = [cell.edits(prompts, self.source, pairs.sizes[1], means) for cell in cells]
        labels = {"layer": pa.array(layer, pa.int32()), "position": position_column(position)}
        return Listed(pa.table(labels | {"head": pa.array(head, pa.int32())}), column_of(edits))

    def tables(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Tables:
        asked = {"source": self.source} if self.source != Scan.source else {}
        if self.to:
            asked["to"] = self.to if isinstance(self.to, str) else "; ".join(site.words for site in self.to)
        if self.method == "exact":
            tables = summary.tabulate(metrics.scored(rows[0], self.metric, pairs.texts), pairs.layouts)
        else:
            asked["method"] = self.method + (f" in {self.steps} steps" if self.steps > 1 else "")
            checked = metrics.scored(rows[1], self.metric, pairs.texts)
            tables = summary.tabulate_estimates(rows[0], self._largest(pairs, rows[0]), checked, pairs.layouts)
        return tables | pairs.described("scan", self.metric, site=self.site, **asked)

    def doubts(self, tables: Tables) -> list[str]:
        found, shares = summary.doubts(tables), tables["summary"]
        if self.to and not tables["rows"]["change"].abs().gt(0).any():
            found.append("No path changes anything. Along a path, a token reaches only its own later layers.")
        if "exact" in shares.columns and (checked := shares.drop_nulls("exact")).height:
            error, size = (
                one.abs().to_numpy().max() for one in (checked["value"] - checked["exact"], checked["exact"])
            )
            if error > size / 2:
                found.append(
                    f"An estimate is {error:.2g} off its exact share, where the largest exact one is {size:.2g}. Take "
                    'the map as a ranking only, or use `steps`, or `method="exact"`.'
                )
        return found

    def caption(self, texts: Sequence[Pair]) -> str:
        return _CAPTION.format(
            source=SOURCES[self.source],
            path=_ALONG.format("the logits" if self.to == "logits" else "the receivers") if self.to else "",
            metric=metrics.in_words(self.metric, texts),
            measures=metrics.explained(self.metric, texts),
            method="" if self.method == "exact" else _ESTIMATED,
        )

    def chart(self, tables: Tables) -> "Chart":
        from bindlib.circuits.plots import maps

        return maps.chart(tables)

    def _grid(self, n_layers: int, n_heads: int) -> tuple[Sequence[int], Sequence[int | None]]:
        return self.layers or range(n_layers), range(n_heads) if self.site in BY_HEAD else [None]

    def _positions(self, prompts: Prompts) -> Sequence[Position]:
        if isinstance(self.positions, str):
            return range(len(prompts.original)) if self.positions == "each" else [None]
        return self.positions

    def _largest(self, pairs: Pairs, estimates: pl.DataFrame) -> pl.DataFrame:
        """The cells whose estimates have the largest sums."""
        keys = ["layout", *summary.SITE]
        sums = summary.pooled(estimates, pairs.layouts).group_by(keys, maintain_order=True).agg(pl.sum("estimate"))
        return sums.sort(pl.col("estimate").abs(), descending=True, maintain_order=True).head(self.checks).select(keys)

    def _checks(self, pairs: Pairs, earlier: Sequence[pl.DataFrame]) -> Patches:
        cells = (
            Cell(self.site, layer, head, position_from(position), layout=layout)
            for layout, layer, position, head in self._largest(pairs, earlier[0]).iter_rows()
        )
        return Patches(tuple(cells), self.source, self.metric)

    def _cost(self, texts: Sequence[Pair], n_layers: int, n_heads: int) -> Cost:
        """As if the prompts parted in their middle, and a patched token ran through half of the blocks."""
        (layers, heads), length = self._grid(n_layers, n_heads), cost_of(texts, 0, 0).length
        if isinstance(self.positions, tuple):
            positions, share = float(len(self.positions)), 1 / length / 2
        else:
            positions, share = (length, 1 / 16) if self.positions == "each" else (1, 1 / 4)
        rows = len(layers) * len(heads) * positions
        if self.method != "exact":
            return cost_of(texts, rows, 0, 2 * self.steps)
        return cost_of(texts, rows, min(share, 1 / length / 2) if self.to == "logits" else share)
