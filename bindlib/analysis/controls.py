"""Compare edits that were tried on the same prompts, of which a control is drawn at random several times.

A table has the columns `replicate`, `draw` and `rows`, and one of totals, such as hits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bindlib.analysis.intervals import difference, estimates_in, plain_ratio, proportion, student


@dataclass(frozen=True)
class Measure:
    total: str
    by: Sequence[str]
    estimate: Callable[[pl.DataFrame, Sequence[str], str, str], pl.DataFrame] = proportion
    largest_change: float = 1  # as for a share or a probability

    def level(self, table: pl.DataFrame) -> pl.DataFrame:
        """The total per row. Its interval holds for the draws that were made."""
        return self.estimate(self._averaged(table), self.by, self.total, "rows").drop(self.total)

    def change(self, first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
        """The first level minus the second, paired by replicate."""
        both = self._averaged(first).join(self._averaged(second), on=["replicate", *self.by])
        both = both.with_columns(change=pl.col(self.total) - pl.col(f"{self.total}_right"))
        jointly = plain_ratio(both, self.by, "change", "rows")
        groups = jointly.select(self.by)
        ours, theirs = (groups.join(self.level(side), on=self.by, maintain_order="left") for side in (first, second))
        found = difference(estimates_in(ours), estimates_in(theirs), estimates_in(jointly))
        return jointly.select(*self.by, "rows").with_columns(**found.columns())

    def beyond(self, first: pl.DataFrame, control: pl.DataFrame) -> pl.DataFrame:
        """`change`, with an interval that also allows for how far one more draw could lie from the others' mean.

        So it leaves out zero only if the first is unlike a random draw. One draw gives no interval.
        """
        each = control.group_by(*self.by, "draw").agg(level=pl.sum(self.total) / pl.sum("rows"))
        spread = each.group_by(self.by).agg(spread=pl.std("level"), draws=pl.len().cast(pl.Float64))
        table = self.change(first, control).join(spread, on=self.by, maintain_order="left")
        found, draws = estimates_in(table), table["draws"].to_numpy()
        one_more = student(found.value, table["spread"].to_numpy() * np.sqrt(1 + 1 / draws), draws - 1)
        reach = one_more.high - found.value
        low, high = (
            found.value + side * np.hypot(end - found.value, reach) for side, end in ((-1, found.low), (1, found.high))
        )
        widened = found._replace(low=low, high=high, error=np.hypot(found.error, one_more.error))
        widened = widened.within(-self.largest_change, self.largest_change)
        return table.select(*self.by, "rows").with_columns(**widened.columns())

    def _averaged(self, table: pl.DataFrame) -> pl.DataFrame:
        """Over the draws, so that a prompt counts once."""
        draws = pl.n_unique("draw")
        return table.group_by("replicate", *self.by).agg(pl.sum(self.total) / draws, pl.sum("rows") // draws)
