"""What a scan gives, in Python or from a results folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from bindlib.errors import BindlibError
from bindlib.figures import scan as heat_map
from bindlib.figures.finishing import on_its_own
from bindlib.store.results import Tables

if TYPE_CHECKING:
    import plotly.graph_objects as go


@dataclass(frozen=True, repr=False, eq=False)
class ScanResult:
    _tables: Tables
    _tokens: Sequence[str]  # of the first original
    _about: dict[str, str]
    _origin: Any = None  # the model, the dataset and the pairs, if it was run in this process
    _basis: Any = None  # within which it was patched

    def __repr__(self) -> str:
        about = ", ".join([self._about["model"], f"site={self._about['site']!r}"])
        return f"ScanResult({about}, pairs={len(self.pairs)}, rows={len(self.rows)})"

    @property
    def rows(self) -> pl.DataFrame:
        """pair, layer, position, head, and the logits of the pair's answers under that patch."""
        return self._tables["rows"]

    @property
    def pairs(self) -> pl.DataFrame:
        """Each pair's logits with no patch, and the `gap` between its two prompts' logit differences."""
        return self._tables["pairs"]

    def summary(self) -> pl.DataFrame:
        """By layer, position and head: the share of the gap that the patch restores, with its interval over pairs."""
        return self._tables["summary"].drop("error", "freedom")

    def plot(self, position: int | None = None) -> "go.Figure":
        """The summary as a heat map. Heads that were patched at several positions need one `position`."""
        chart = heat_map.scan(self._tables, self._tokens, self._about)
        views = {view.selectors.get("position", "None"): view for view in chart.views}
        if str(position) not in views:
            raise BindlibError(f"position is {position}. Choose one of: {', '.join(views)}.")
        return on_its_own(views[str(position)].plot)
