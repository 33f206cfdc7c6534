"""Keep some heads at some positions, and replace all others: how much does that circuit do on its own?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl
import pyarrow as pa

from bindlib.circuits import interventions, metrics, summary
from bindlib.circuits.cells import MLP, SOURCES
from bindlib.circuits.measuring import Listed, exactly
from bindlib.circuits.questions import PAIRS_AT_ONCE, Chunk, Pairs, Stage, cost_of
from bindlib.designs.edits import Edit, Site
from bindlib.designs.placing import Means, Prompts, column_of
from bindlib.errors import BindlibError
from bindlib.store.results import Tables
from bindlib.tasks.pairs import Form, Pair, in_pair

if TYPE_CHECKING:
    from bindlib.figures.chart import Chart
    from bindlib.running.runner import Runner

FAITHFULNESS = """Faithfulness is the part of the {metric} that a circuit gives back: 0 is the model with every head
replaced by {source}, and 1 the whole model. MLPs always run. {measures}"""


@dataclass(frozen=True)
class Circuits:
    """A measure of some circuits, which its rows know by their numbers. A pair's first row keeps no head."""

    circuits: tuple[tuple[Site, ...], ...]
    source: str = "mean"
    metric: str = metrics.DEFAULT
    layers: tuple[int, ...] | None = None  # whose heads are replaced; None is all
    version: ClassVar[int] = 1

    def check(self, pairs: Pairs) -> None:
        pairs.require_layers(self.layers or ())
        sites = list(dict.fromkeys(site for circuit in self.circuits for site in circuit))
        for site in (Site("heads", 0), *sites):
            site.require_fit(*pairs.sizes)
        for number in range(len(pairs.texts)):
            prompts = pairs.tokenized(number).prompts
            with in_pair(number):
                for site in sites:
                    prompts.in_original(site.positions)
                if self.source != "zero":
                    prompts.require_equally_long("since a circuit replaces the other heads at every position")

    def key(self, pairs: Pairs, chunk: Chunk) -> object:
        return pairs.key(chunk, self.source == "mean")

    def rows(self, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Iterator[pa.Table]:
        """With means, each row holds a vector for every layer and token."""
        together = max(1, PAIRS_AT_ONCE // len(self.circuits)) if self.source == "mean" else PAIRS_AT_ONCE
        return exactly(self, runner, pairs, chunks, "circuits", together)

    def averaged(self, pairs: Pairs) -> list[Site]:
        return [Site("heads", layer) for layer in self.layers or range(pairs.sizes[0]) if self.source == "mean"]

    def listed(self, pairs: Pairs, number: int, means: Means | None) -> Listed:
        prompts = pairs.tokenized(number).prompts
        edits = [self._outside(circuit, prompts, *pairs.sizes, means) for circuit in ((), *self.circuits)]
        return Listed(pa.table({"circuit": pa.array([None, *range(len(self.circuits))], pa.int32())}), column_of(edits))

    def scored(self, pairs: Pairs, rows: pl.DataFrame) -> pl.DataFrame:
        """Each circuit's rows, with the change that is `lost` if no head is kept."""
        rows = metrics.scored(rows, self.metric, pairs.texts)
        return rows.with_columns(lost=pl.first("change").over("pair")).drop_nulls("circuit")

    def _outside(
        self, circuit: Sequence[Site], prompts: Prompts, n_layers: int, n_heads: int, means: Means | None
    ) -> list[dict[str, Any]]:
        """In each layer, one edit for all positions at which the same heads are replaced."""
        kept: dict[tuple[int, int], set[int]] = defaultdict(set)
        for site in (site for site in circuit if site.name == "heads"):
            for position in prompts.in_original(site.positions):
                kept[site.layer, position].update(site.heads or range(n_heads))
        alike: dict[tuple[int, tuple[int, ...]], list[int]] = defaultdict(list)
        for layer in self.layers or range(n_layers):
            for position in range(prompts.shared if self.source == "counterfactual" else 0, len(prompts.original)):
                if heads := tuple(head for head in range(n_heads) if head not in kept[layer, position]):
                    alike[layer, heads].append(position)
        sites = (Site("heads", layer, heads, positions) for (layer, heads), positions in alike.items())
        return [prompts.placed(Edit(site, self.source), n_heads, means) for site in sites]


@dataclass(frozen=True)
class KeepOnly:
    sites: tuple[Site, ...]
    source: str = "mean"
    metric: str = metrics.DEFAULT
    layers: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if others := [site for site in self.sites if site.name not in ("heads", MLP)]:
            raise BindlibError(
                f"`sites` has the kind {others[0].kind!r}, but only the outputs of heads are replaced, and all else "
                'runs. Give sites of the kind "heads".'
            )

    @property
    def measure(self) -> Circuits:
        return Circuits((self.sites,), self.source, self.metric, self.layers)

    @property
    def form(self) -> Form:
        return Form(self.source != "zero", self.metric != "kl", "original")

    def check(self, pairs: Pairs) -> None:
        self.measure.check(pairs)

    def stages(self, texts: Sequence[Pair]) -> list[Stage]:
        return [Stage(range(len(texts)), self.measure, lambda *_: cost_of(texts, 2, 1))]

    def tables(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Tables:
        scored = self.measure.scored(pairs, rows[0]).with_columns(intervention=pl.lit("circuit"))
        # A ratio of scores needs a zero that means "no preference", and a single answer's log-probability has none.
        has_zero = metrics.in_words(self.metric, pairs.texts) not in ("log-probability", "KL divergence")
        own = summary.own_columns(scored, ["intervention"]).hstack(
            scored.select("lost", score=pl.when(has_zero).then("score"))
        )
        described = pairs.described("keep_only", self.metric, source=self.source) | {
            "edits": interventions.edit_table(("circuit", Edit(site)) for site in self.sites),
            "layers": pl.DataFrame({"layer": self.layers or range(pairs.sizes[0])}),
        }
        return interventions.tabulate(own, scored, pairs, described)

    def doubts(self, tables: Tables) -> list[str]:
        return summary.doubts(tables)

    def caption(self, texts: Sequence[Pair]) -> str:
        return faithfulness_in_words(self.source, self.metric, texts) + " The line is the 95% interval over pairs."

    def chart(self, tables: Tables) -> "Chart":
        from bindlib.circuits.plots import bars

        return bars.chart(tables)


def faithfulness_in_words(source: str, metric: str, texts: Sequence[Pair]) -> str:
    measures = "The score is KL(whole model ‖ circuit)." if metric == "kl" else metrics.explained(metric, texts)
    return FAITHFULNESS.format(metric=metrics.in_words(metric, texts), source=SOURCES[source], measures=measures)
