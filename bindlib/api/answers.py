"""What the questions about a user's prompts give, in Python or from a results folder."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from bindlib.circuits import finding, interventions, metrics, summary
from bindlib.circuits.cells import Cell, Patches, position_from
from bindlib.circuits.keeping import KeepOnly
from bindlib.circuits.measuring import Editing
from bindlib.circuits.plots import bars, diagram, maps, readings
from bindlib.circuits.plots.notes import about_of
from bindlib.designs.edits import Site
from bindlib.errors import BindlibError
from bindlib.figures.finishing import on_its_own
from bindlib.store.results import Tables

if TYPE_CHECKING:
    import plotly.graph_objects as go

MAX_PANELS = 6

By = str | Sequence[str] | None


@dataclass(frozen=True, repr=False, eq=False)
class _Answer:
    _tables: Tables

    @property
    def _about(self) -> dict[str, str]:
        return self._tables["about"].row(0, named=True)


class _OfPairs(_Answer):
    @property
    def pairs(self) -> pl.DataFrame:
        """Each pair's logits with no edit, the `gap` between its prompts' scores, its `layout`, `mass` and own keys."""
        pairs = self._tables["pairs"]
        further = self._tables.get("further", pairs)
        return pairs.hstack(further.select(pl.exclude(pairs.columns)).get_columns())


@dataclass(frozen=True, repr=False, eq=False)
class ScanResult(_OfPairs):
    _basis: Any = None  # within which it was patched

    def __repr__(self) -> str:
        about = about_of(self._tables)
        asked = "".join(f", {name}={value!r}" for name, value in about.items() if name not in ("model", "metric"))
        layouts = self.pairs["layout"].n_unique()
        several = f", layouts={layouts}" if layouts > 1 else ""
        kind = "estimates" if "method" in about else "rows"
        return f"ScanResult({about['model']}{asked}, pairs={len(self.pairs)}{several}, {kind}={len(self.rows)})"

    @property
    def rows(self) -> pl.DataFrame:
        """pair, layer, position, head, and the answers' logits under that patch; by attribution, its `estimate`."""
        return self._tables["rows"].drop(summary.MOVES, strict=False)

    @property
    def checks(self) -> pl.DataFrame:
        """The cells of an attribution that were also patched: the `estimate` of each share, beside the `exact` one."""
        if "method" not in self._about:
            raise BindlibError('This scan is exact. Only one with method="attribution" has checks.')
        return maps.checks_of(self._tables)

    def summary(self, by: By = None) -> pl.DataFrame:
        """By layout, layer, position and head: the share of the gap that is restored, with its interval over pairs.

        `by` names further keys of the pairs, such as "template", for a summary of each of their values.
        """
        if by:
            return summary.of_scan(self._tables, _listed(by))
        return self._tables["summary"].drop("error", "freedom", strict=False)

    def plot(self, position: int | str | None = None, *, layout: int | None = None) -> "go.Figure":
        """The summary as heat maps: of one `layout`, or of those with the most pairs.

        Heads that were patched at several positions need one `position`.
        """
        every = maps.maps_of(self._tables)
        if layout is not None:
            layouts = {one.layout for one in every} - {None}
            if not layouts:
                raise BindlibError(f"layout is {layout!r}, but these positions are pooled over all. Leave it out.")
            if layout not in layouts:
                raise BindlibError(f"layout is {layout!r}. Choose one from 0 to {len(layouts) - 1}.")
            every = [one for one in every if one.layout == layout]
        chosen = [one for one in every if str(one.position) == str(position)]
        if not chosen:
            positions = sorted({one.position for one in every if one.position is not None})
            remedy = f"Choose one of: {', '.join(map(str, positions))}" if positions else "This plot needs none"
            raise BindlibError(f"position is {position}. {remedy}.")
        if len(chosen) > MAX_PANELS:
            warnings.warn(
                f"Of {self.pairs['layout'].n_unique():,} layouts, only those with the most pairs are drawn. "
                "plot(layout=…) draws any.",
                stacklevel=2,
            )
        shown = {one.layout for one in chosen[:MAX_PANELS]}
        scale = maps.scale_of([one for one in every if one.layout in shown], self._tables)
        return on_its_own(maps.drawn(chosen[:MAX_PANELS], self._tables, scale).plot)

    def _again(self, row: Mapping[str, Any]) -> tuple[Editing, int]:
        """A measure that has this row, and the row's place among those of its pair."""
        about = self._about
        if about.keys() & {"to", "method"}:
            raise BindlibError("A model cannot write on under a path or an estimate. Give a scan of plain patches.")
        cell = Cell(about["site"], row["layer"], row["head"], position_from(row["position"]))
        return Patches((cell,), about.get("source", "counterfactual"), about.get("score", metrics.DEFAULT)), 1


class InterventionResult(_OfPairs):
    def __repr__(self) -> str:
        names = self._tables["summary"]["intervention"]
        return f"InterventionResult({', '.join(map(repr, names))}, pairs={len(self.pairs)})"

    @property
    def rows(self) -> pl.DataFrame:
        """pair, intervention, and the answers' logits under it; of one answer, its log-probability."""
        return self._tables["rows"].drop(*summary.MOVES, "lost", "score", strict=False)

    def summary(self, by: By = None) -> pl.DataFrame:
        """For each intervention: the share of the gap that it restores, and its mean `change` of the score."""
        return interventions.summarized(self._tables, _listed(by)) if by else self._tables["summary"]

    def plot(self) -> "go.Figure":
        """The shares as bars. Where no counterfactual gives a gap to restore, the changes."""
        return on_its_own(bars.drawn(self._tables).plot)

    def _again(self, row: Mapping[str, Any]) -> tuple[Editing, int]:
        about, name = self._about, row["intervention"]
        edits = interventions.edits_in(self._tables["edits"], name)
        if about["kind"] == "keep_only":
            sites, layers = tuple(edit.site for edit in edits), tuple(self._tables["layers"]["layer"])
            return KeepOnly(sites, about["source"], about["score"], layers).measure, 1
        return interventions.Interventions.of({name: edits}, about["score"]), 0


class Circuit(_OfPairs):
    def __repr__(self) -> str:
        sizes = f"nodes={len(self.nodes)}, edges={len(self.edges)}, pairs={len(self.pairs)}"
        return f"Circuit({self._about['model']}, {sizes})"

    @property
    def nodes(self) -> pl.DataFrame:
        """The share of the gap that each head or MLP moves: its `estimate` and the `exact` one, the largest first."""
        return self._tables["nodes"]

    @property
    def edges(self) -> pl.DataFrame:
        """The share that a `sender` moves through one `input` of a `receiver` alone, the largest first."""
        return self._tables["edges"]

    @property
    def curve(self) -> pl.DataFrame:
        """The faithfulness of the first `size` nodes on the held-out pairs, and that of as many random heads."""
        return self._tables["curve"]

    @property
    def sites(self) -> list[Site]:
        """The nodes, in their order."""
        return [cell.site for cell in finding.cells_of(self.nodes)]

    def summary(self, by: By = None) -> pl.DataFrame:
        """The curve of each template, or of each layout if the pairs name none; or `by` other keys of the pairs."""
        return finding.curve(self._tables, _listed(by)) if by else self._tables["templates"]

    def plot(self, what: str = "circuit") -> "go.Figure":
        """The diagram, or with "curve" the faithfulness by size and by template."""
        if what not in ("circuit", "curve"):
            raise BindlibError(f"what is {what!r}. Choose 'circuit' or 'curve'.")
        return on_its_own((diagram.diagram if what == "circuit" else diagram.curve)(self._tables).plot)


class Recording(_Answer):
    """numpy takes it for its `values`."""

    def __repr__(self) -> str:
        rows = self._tables["rows"]
        return (
            f"Recording({self._about['model']}, sites={rows['number'].n_unique()}, prompts={rows['prompt'].n_unique()})"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype)

    @property
    def rows(self) -> pl.DataFrame:
        """prompt, site, layer, head, position, its token, and the `values` there. A pattern has a row for each head."""
        return self._tables["rows"].drop("number")

    @property
    def values(self) -> np.ndarray:
        """[prompt, position, width], or of a pattern [prompt, position, head, key]. Several sites add a second axis."""
        rows = self._tables["rows"]
        parts = [self._of_one(part) for part in rows.partition_by("prompt", "number", maintain_order=True)]
        if len({part.shape for part in parts}) > 1:
            raise BindlibError(
                "These prompts or sites differ in their shapes, so they make no array. Use `rows`, or record at one "
                'position, such as "last".'
            )
        sites = rows["number"].n_unique()
        return np.stack(parts).reshape(-1, *([sites] if sites > 1 else []), *parts[0].shape)

    def mean(self) -> np.ndarray:
        """[width], over all prompts and positions. Of several sites, [site, width]."""
        rows = self._tables["rows"]
        if (rows["site"] == "pattern").any() or rows["values"].list.len().n_unique() > 1:
            raise BindlibError("Patterns, and sites of different widths, have no common mean. Use `values` or `rows`.")
        means = [self._of_one(part).mean(axis=0) for part in rows.partition_by("number", maintain_order=True)]
        return np.stack(means) if len(means) > 1 else means[0]

    def plot(self) -> "go.Figure":
        """Of the first prompt: its patterns, or the lengths of its states."""
        return on_its_own(readings.states(self._tables).plot)

    @staticmethod
    def _of_one(rows: pl.DataFrame) -> np.ndarray:
        values = rows["values"].explode().to_numpy().reshape(len(rows), -1)
        return (
            values.reshape(rows["position"].n_unique(), -1, values.shape[1]) if rows["site"][0] == "pattern" else values
        )


class LensResult(_Answer):
    def __repr__(self) -> str:
        return f"LensResult({self._about['model']}, prompts={self.rows['prompt'].n_unique()}, rows={len(self.rows)})"

    @property
    def rows(self) -> pl.DataFrame:
        """prompt, layer, position, its token, the likeliest next ones, and how likely each answer's first token is."""
        return self._tables["rows"]

    def summary(self) -> pl.DataFrame:
        """By layer: the mean probability of the first answer, or without answers of the likeliest token."""
        return self._tables["summary"]

    def plot(self) -> "go.Figure":
        return on_its_own(readings.lens(self._tables).plot)


def opened(tables: Tables) -> Any:
    """What the call of a stored question's kind would have given."""
    kinds: dict[str, type[_Answer]] = {"intervene": InterventionResult, "keep_only": InterventionResult}
    kinds |= {"find_circuit": Circuit, "record": Recording, "lens": LensResult}
    return kinds.get(tables["about"].row(0, named=True).get("kind", "scan"), ScanResult)(tables)


def _listed(by: str | Sequence[str]) -> list[str]:
    return [by] if isinstance(by, str) else list(dict.fromkeys(by))
