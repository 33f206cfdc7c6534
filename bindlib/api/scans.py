"""What a scan gives, in Python or from a results folder."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from bindlib.circuits import maps as heat_map
from bindlib.circuits import trials
from bindlib.designs.edits import Edit, Site
from bindlib.designs.placing import column_of
from bindlib.errors import BindlibError
from bindlib.figures.finishing import on_its_own
from bindlib.running.runner import Runner
from bindlib.store.results import Tables
from bindlib.tasks.pairs import Pair

if TYPE_CHECKING:
    import plotly.graph_objects as go

MAX_PANELS = 6


@dataclass(frozen=True, repr=False, eq=False)
class ScanResult:
    _tables: Tables
    _basis: Any = None  # within which it was patched

    @property
    def _about(self) -> dict[str, str]:
        return self._tables["about"].row(0, named=True)

    def __repr__(self) -> str:
        about = ", ".join([self._about["model"], f"site={self._about['site']!r}"])
        layouts = self.pairs["layout"].n_unique()
        several = f", layouts={layouts}" if layouts > 1 else ""
        return f"ScanResult({about}, pairs={len(self.pairs)}{several}, rows={len(self.rows)})"

    @property
    def rows(self) -> pl.DataFrame:
        """pair, layer, position, head, and the answers' logits under that patch; of one answer, its log-probability."""
        return self._tables["rows"]

    @property
    def pairs(self) -> pl.DataFrame:
        """Each pair's logits with no patch, the `gap` between its prompts' scores, its `layout`, and its `mass`."""
        return self._tables["pairs"]

    def summary(self) -> pl.DataFrame:
        """By layout, layer, position and head: the share of the gap that is restored, with its interval over pairs."""
        return self._tables["summary"].drop("error", "freedom")

    def plot(self, position: int | None = None, *, layout: int | None = None) -> "go.Figure":
        """The summary as heat maps: of one `layout`, or of those with the most pairs.

        Heads that were patched at several positions need one `position`.
        """
        maps = heat_map.maps_of(self._tables)
        if layout is not None:
            layouts = {one.layout for one in maps} - {None}
            if not layouts:
                raise BindlibError(f"layout is {layout!r}, but these positions are pooled over all. Leave it out.")
            if layout not in layouts:
                raise BindlibError(f"layout is {layout!r}. Choose one from 0 to {len(layouts) - 1}.")
            maps = [one for one in maps if one.layout == layout]
        chosen = [one for one in maps if str(one.position) == str(position)]
        if not chosen:
            positions = sorted({one.position for one in maps if one.position is not None})
            remedy = f"Choose one of: {', '.join(map(str, positions))}" if positions else "This plot needs none"
            raise BindlibError(f"position is {position}. {remedy}.")
        if len(chosen) > MAX_PANELS:
            warnings.warn(
                f"Of {self.pairs['layout'].n_unique():,} layouts, only those with the most pairs are drawn. "
                "plot(layout=…) draws any.",
                stacklevel=2,
            )
        shown = {one.layout for one in chosen[:MAX_PANELS]}
        scale = heat_map.scale_of([one for one in maps if one.layout in shown], self._about)
        return on_its_own(heat_map.drawn(chosen[:MAX_PANELS], self._tables, self._about, scale).plot)

    def _trial(self, runner: Runner, row: Mapping[str, Any]) -> tuple[trials.Tokenized, pa.Array]:
        if "texts" not in self._tables:
            raise BindlibError("This scan's pairs are no longer on record. Build it again.")
        texts = Pair(**self._tables["texts"].row(row["pair"], named=True))
        pair = trials.tokenized(texts, runner.fetched.tokenization, runner.beyond_context)
        site = Site(
            self._about["site"], row["layer"], row["head"], "all" if row["position"] is None else row["position"]
        )
        return pair, column_of([[pair.prompts.placed(Edit(site))]])
