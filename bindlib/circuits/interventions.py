"""A user's named lists of edits, each tried on every pair."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import polars as pl
import pyarrow as pa

from bindlib.circuits import metrics, summary
from bindlib.circuits.measuring import Listed, exactly
from bindlib.circuits.questions import Chunk, Pairs, Stage, cost_of
from bindlib.circuits.trials import require_few_rows
from bindlib.designs.edits import Edit, Edits, Site
from bindlib.designs.placing import Means, column_of
from bindlib.errors import BindlibError, within
from bindlib.store.results import Tables
from bindlib.tasks.pairs import Form, Pair, in_pair

if TYPE_CHECKING:
    from bindlib.figures.chart import Chart
    from bindlib.running.runner import Runner

_CAPTION = """
Each bar makes some edits at once in every original. It shows the share of the {metric} that they restore, where 0 is
the original's and 1 the counterfactual's; without counterfactuals, their mean change of it. {measures} The lines are
95% intervals over pairs.
"""
_ARRAYS = ("source", "add", "basis")
# `plain` holds as JSON all of an edit that is no array.
_EDITS = pa.schema(
    dict.fromkeys(("intervention", "plain"), pa.string()) | dict.fromkeys(_ARRAYS, pa.list_(pa.list_(pa.float32())))
)


@dataclass(frozen=True)
class Interventions:
    """A question of one stage, and that stage's measure."""

    interventions: tuple[tuple[str, Edits], ...]
    metric: str = metrics.DEFAULT
    version: ClassVar[int] = 1

    @staticmethod
    def of(interventions: object, metric: str = metrics.DEFAULT) -> "Interventions":
        """From a mapping of names to sites and edits."""
        if not (
            isinstance(interventions, Mapping) and interventions and all(isinstance(key, str) for key in interventions)
        ):
            raise BindlibError('Give the interventions by their names, as in {"steered": [Edit(…), Edit(…)]}.')
        named = []
        for name, given in interventions.items():
            with within(f"In the intervention {name!r}"):
                named.append((name, Edits.of(given)))
        return Interventions(tuple(named), metric)

    @property
    def form(self) -> Form:
        is_restoring = any(edit.takes == "counterfactual" for _, edits in self.interventions for edit in edits.listed)
        return Form(False, self.metric != "kl", "counterfactual" if is_restoring else "original")

    def check(self, pairs: Pairs) -> None:
        require_few_rows(len(pairs.texts) * len(self.interventions))
        for name, edits in self.interventions:
            with within(f"In the intervention {name!r}"):
                edits.require_fit(*pairs.sizes)
        for number in range(len(pairs.texts)):
            prompts = pairs.tokenized(number).prompts
            for name, edits in self.interventions:
                with in_pair(number), within(f"under {name!r}"):
                    for edit in edits.listed:
                        prompts.placed(edit, pairs.sizes[1])

    def stages(self, texts: Sequence[Pair]) -> list[Stage]:
        return [Stage(range(len(texts)), self, lambda *_: cost_of(texts, len(self.interventions), 0.5))]

    def key(self, pairs: Pairs, chunk: Chunk) -> object:
        return pairs.key(chunk, bool(self.averaged(pairs)))

    def rows(self, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Iterator[pa.Table]:
        return exactly(self, runner, pairs, chunks, "edits")

    def averaged(self, pairs: Pairs) -> list[Site]:
        return [site for _, edits in self.interventions for site in edits.averaged]

    def listed(self, pairs: Pairs, number: int, means: Means | None) -> Listed:
        prompts, n_heads = pairs.tokenized(number).prompts, pairs.sizes[1]
        placed = [[prompts.placed(edit, n_heads, means) for edit in edits.listed] for _, edits in self.interventions]
        return Listed(pa.table({"intervention": [name for name, _ in self.interventions]}), column_of(placed))

    def tables(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Tables:
        scored = metrics.scored(rows[0], self.metric, pairs.texts)
        edits = edit_table((name, edit) for name, edits in self.interventions for edit in edits.listed)
        described = pairs.described("intervene", self.metric) | {"edits": edits}
        return tabulate(summary.own_columns(scored, ["intervention"]), scored, pairs, described)

    def doubts(self, tables: Tables) -> list[str]:
        return summary.doubts(tables)

    def caption(self, texts: Sequence[Pair]) -> str:
        return _CAPTION.format(
            metric=metrics.in_words(self.metric, texts), measures=metrics.explained(self.metric, texts)
        )

    def chart(self, tables: Tables) -> "Chart":
        from bindlib.circuits.plots import bars

        return bars.chart(tables)


def edit_table(named: Iterable[tuple[str, Edit]]) -> pl.DataFrame:
    """Each edit beside its intervention's name, so that any row can be run again."""
    rows = []
    for name, edit in named:
        arrays = {key: list(value) for key, value in vars(edit).items() if isinstance(value, np.ndarray)}
        site = edit.site.kind, edit.site.layer, edit.site.heads or None, edit.site.positions
        plain = {key: value for key, value in vars(edit).items() if key not in arrays} | {"site": site}
        rows.append({"intervention": name, "plain": json.dumps(plain), **arrays})
    return pl.DataFrame(pa.Table.from_pylist(rows, _EDITS))


def edits_in(table: pl.DataFrame, name: str) -> list[Edit]:
    """Those of one intervention, from an `edit_table`."""
    edits = []
    for row in table.filter(intervention=pl.lit(name)).iter_rows(named=True):
        given = {key: row[key] for key in _ARRAYS} | json.loads(row["plain"])
        edits.append(Edit(**given | {"site": Site(*given["site"])}))
    return edits


def tabulate(rows: pl.DataFrame, scored: pl.DataFrame, pairs: Pairs, described: Tables) -> Tables:
    tables = {"rows": rows, "pairs": summary.pairs_of(scored, pairs.layouts)} | described
    return tables | {"summary": summarized(tables)}


def summarized(tables: Tables, by: Sequence[str] = ()) -> pl.DataFrame:
    """In the order of the interventions. A circuit's rows know what is `lost` without it, and the original's score."""
    rows, keys = summary.with_pairs(tables["rows"], tables, by), [*by, "intervention"]
    found = summary.effects(rows, keys)
    if "lost" in rows.columns:
        lost, change, score = pl.col("lost"), pl.col("change"), pl.col("score")
        found = summary.beside(found, summary.ratios(rows, keys, lost - change, lost, "faithfulness"), keys)
        found = summary.beside(found, summary.ratios(rows, keys, score + change, score, "kept"), keys)
    order = pl.Enum(rows["intervention"].unique(maintain_order=True))
    return found.sort(*by, pl.col("intervention").cast(order))
