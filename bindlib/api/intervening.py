"""`intervene`: any edits at once, on the caller's own prompts."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from bindlib.api.arguments import given_pairs
from bindlib.api.models import LoadedModel, running
from bindlib.circuits import summary, trials
from bindlib.circuits.interventions import Interventions
from bindlib.circuits.questions import chunks_of
from bindlib.designs.edits import as_list
from bindlib.errors import BindlibError, within
from bindlib.figures.finishing import on_its_own
from bindlib.figures.subplots import arranged, bars
from bindlib.running.runner import Runner
from bindlib.tasks.layouts import layouts_of
from bindlib.tasks.pairs import Pair, in_pair, metric_of

if TYPE_CHECKING:
    import plotly.graph_objects as go


@dataclass(frozen=True, repr=False, eq=False)
class InterventionResult:
    _rows: pl.DataFrame  # with each pair's clean runs
    _interventions: Interventions
    _metric: str

    def __repr__(self) -> str:
        return f"InterventionResult({', '.join(map(repr, self._interventions.edits))}, pairs={len(self.pairs)})"

    @property
    def rows(self) -> pl.DataFrame:
        """pair, intervention, and the answers' logits under it; of one answer, its log-probability."""
        return self._rows.select("pair", "intervention", "logits")

    @property
    def pairs(self) -> pl.DataFrame:
        """Each pair's logits with no edit, the `gap` between its prompts' scores, its `layout`, and its `mass`."""
        return summary.pairs_of(self._rows)

    def summary(self) -> pl.DataFrame:
        """For each intervention: the share of the gap that it restores, and its mean `change` of the score."""
        changes = summary.changes(self._rows, "intervention")
        changes = changes.select("intervention", change="value", change_low="low", change_high="high")
        both = summary.restored(self._rows, ["intervention"]).drop("error", "freedom").join(changes, on="intervention")
        return both.sort(pl.col("intervention").cast(pl.Enum(list(self._interventions.edits))))

    def plot(self) -> "go.Figure":
        """The shares as bars. Where no counterfactual gives a gap to restore, the changes."""
        table, measure = self.summary(), f"share of the {self._metric} restored"
        if not table["pairs"].sum():
            table = table.with_columns(value="change", low="change_low", high="change_high", pairs=len(self.pairs))
            measure = f"change of the {self._metric}"
        table = table.with_columns(rows="pairs", series=pl.lit(self._metric))
        return on_its_own(
            arranged([bars(f"{table['pairs'].max()!s} pairs", table, "intervention", "series", measure)]).plot
        )

    def _trial(self, runner: Runner, row: Mapping[str, Any]) -> tuple[trials.Tokenized, pa.Array]:
        return self._interventions.pairs[row["pair"]], self._interventions.placed(row["pair"], [row["intervention"]])


def intervene(model: LoadedModel, pairs: Any, interventions: Mapping[str, Any]) -> InterventionResult:
    """Run each pair's original under each intervention: a name with a list of `Site`s and `Edit`s, all made at once.

    `pairs` are as for `scan`. They may have `marks`, and need no counterfactual where no edit reads one.
    """
    if not (
        isinstance(interventions, Mapping) and interventions and all(isinstance(key, str) for key in interventions)
    ):
        raise BindlibError('Give the interventions by their names, as in {"steered": [Edit(…), Edit(…)]}.')
    pairs = given_pairs(pairs, needs_counterfactual=False)
    if (count := len(pairs) * len(interventions)) > trials.MAX_ROWS:
        raise BindlibError(f"That makes {count:,} rows, over the limit of {trials.MAX_ROWS:,}. Take fewer pairs.")
    with running(model) as runner:
        planned = _planned(runner, pairs, interventions)
        chunks = chunks_of(range(len(pairs)))
        numbers = range(len(chunks))
        if planned.averaged:
            for _, done in runner.compute(
                lambda at: planned.states(chunks[at]), numbers, f"{runner.name}, means", "chunks"
            ):
                planned.add_to_means(done)
        computed = runner.compute(lambda at: planned.tables(chunks[at]), numbers, f"{runner.name}, edits", "chunks")
        rows = pl.concat(pl.DataFrame(planned.rows(chunks[at], done)) for at, done in computed)
    layout = pl.Series("layout", planned.layouts, pl.Int32).gather(rows["pair"])
    result = InterventionResult(rows.with_columns(layout), planned, metric_of(pairs))
    for doubt in summary.doubts(result.pairs, metric_of(pairs)):
        warnings.warn(doubt, stacklevel=2)
    return result


def _planned(runner: Runner, pairs: list[Pair], interventions: Mapping[str, Any]) -> Interventions:
    fetched, edits, tokenized = runner.fetched, {}, []
    for name, given in interventions.items():
        with within(f"In the intervention {name!r}"):
            edits[name] = as_list(given)
            for edit in edits[name]:
                edit.site.require_fit(fetched.n_layers, fetched.n_heads)
    for number, pair in enumerate(pairs):
        with in_pair(number):
            tokenized.append(trials.tokenized(pair, fetched.tokenization, runner.beyond_context))
    layout_of = {at: one["layout"] for one in layouts_of(pairs, fetched.tokenization).to_pylist() for at in one["pair"]}
    planned = Interventions(edits, tokenized, [layout_of[at] for at in range(len(pairs))], fetched.n_heads)
    planned.check()
    return planned
