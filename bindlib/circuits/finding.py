"""Find a circuit: rank heads and MLPs by gradient, patch the best exactly, join them by paths, and test the result.

The first three stages see only the *choosing* pairs, and the test only the *held-out* ones.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bindlib.circuits import metrics, summary
from bindlib.circuits.cells import MLP, Cell, Patches, Position, position_column, position_from, require_steps_fit
from bindlib.circuits.edges import Edge, edges_between
from bindlib.circuits.keeping import Circuits, faithfulness_in_words
from bindlib.circuits.questions import Pairs, Stage, cost_of
from bindlib.circuits.trials import require_few_rows
from bindlib.designs.edits import Edit, Site
from bindlib.errors import BindlibError
from bindlib.store.results import Tables
from bindlib.tasks.pairs import Form, Pair, in_pair

if TYPE_CHECKING:
    from bindlib.figures.chart import Chart

_CAPTION = """
Heads and MLPs were ranked by a gradient, and the best {size} were patched exactly. "The circuit" draws the strongest,
with head 9 of layer 8 as 8.9. A node's colour is the share of the {metric} that its patch moves from the original
towards the counterfactual. An edge is a path patch: that share, when the patch reaches only one input of one later
node. Its width is the share's size, and it is dotted if that is negative.

"By size" and "By template" are of {held:,} pairs that had no part in that choice. {faithfulness} The control keeps as
many heads, drawn at random at the same positions. Bands and whiskers are 95% intervals over pairs.
"""
_PATH_PAIRS = 32  # of the choosing pairs; there are far more paths than nodes


@dataclass(frozen=True)
class FindCircuit:
    positions: str | tuple[int | str, ...] | None = None  # None: the marks and the last token, or else "all"
    layers: tuple[int, ...] | None = None
    source: str = "counterfactual"  # of the patches that find nodes and edges
    ablation: str = "mean"  # the source of the heads outside a circuit that is tested
    metric: str = metrics.DEFAULT
    steps: int = 1
    size: int = 64  # nodes that are patched exactly
    joined: int = 20  # of those, between which paths are patched
    controls: int = 3  # random circuits of each size
    held_out: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        require_steps_fit(self.steps, self.source)
        if self.positions == "each":
            raise BindlibError("positions is 'each', but a node must serve all pairs. Give marks, indices or 'all'.")

    @property
    def form(self) -> Form:
        return Form(True, self.metric != "kl", "original")

    def check(self, pairs: Pairs) -> None:
        self._split(pairs.texts)
        positions = self._positions(pairs)
        self._circuits(()).check(pairs)
        require_few_rows(len(pairs.texts) * len(self._cells(pairs)))
        for number in range(len(pairs.texts)):
            with in_pair(number):
                for position in positions:
                    pairs.tokenized(number).prompts.placed(Edit(Cell("heads", 0, 0, position).site, self.source))

    def stages(self, texts: Sequence[Pair]) -> list[Stage]:
        choosing, held = self._split(texts)
        some, few, others = ([texts[at] for at in part] for part in (choosing, choosing[:_PATH_PAIRS], held))
        return [
            Stage(choosing, self._ranking, lambda layers, heads: cost_of(some, 3 * layers * heads, 0, 2 * self.steps)),
            Stage(choosing, self._confirming, lambda *_: cost_of(some, self.size, 0.125)),
            Stage(choosing[:_PATH_PAIRS], self._joining, lambda *_: cost_of(few, self.joined**2, 0.125)),
            Stage(held, self._testing, lambda *_: cost_of(others, len(_sizes(self.size)) * (1 + self.controls), 0.75)),
        ]

    def tables(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Tables:
        nodes = self._nodes(pairs, rows)
        patches, paths = (metrics.scored(some, self.metric, pairs.texts) for some in rows[1:3])
        tested = self._testing(pairs, rows).scored(pairs, rows[3])
        drawn = [
            (size, name, sum(site.name == "heads" for site in sites))
            for size, name, sites in self._tested(pairs, nodes)
        ]
        labels = pl.DataFrame(drawn, ["size", "name", "heads"], orient="row").with_row_index("circuit")
        tests = tested.join(labels, on="circuit", maintain_order="left").drop("circuit").rename({"name": "circuit"})
        # The random circuits of one size count as one, by their mean in each pair.
        tests = tests.group_by("pair", "circuit", "size", "heads", maintain_order=True).agg(pl.mean("change", "lost"))
        both = pl.concat([some.select("pair", *summary.CLEAN, "gap", "mass") for some in (patches, tested)])
        is_held = pl.col("pair").is_in(self._split(pairs.texts)[1])
        tables = {
            "nodes": nodes,
            "edges": _edge_table(nodes, self._edges(pairs, nodes), paths),
            "tests": tests,
            "pairs": summary.pairs_of(both, pairs.layouts).with_columns(held_out=is_held),
            "positions": _position_table(pairs, self._positions(pairs)),
        } | pairs.described("find_circuit", self.metric, source=self.source, ablation=self.ablation)
        by = "template" if "template" in tables["further"].columns else "layout"
        return tables | {"curve": curve(tables), "templates": curve(tables, [by]).rename({by: "template"})}

    def doubts(self, tables: Tables) -> list[str]:
        found = summary.doubts(tables)
        if tables["curve"]["low"].is_null().all():
            found.append("The curve has no intervals, since those take three held-out pairs. Give more pairs.")
        return found

    def caption(self, texts: Sequence[Pair]) -> str:
        return _CAPTION.format(
            size=self.size,
            metric=metrics.in_words(self.metric, texts),
            held=len(self._split(texts)[1]),
            faithfulness=faithfulness_in_words(self.ablation, self.metric, texts),
        )

    def chart(self, tables: Tables) -> "Chart":
        from bindlib.circuits.plots import diagram

        return diagram.chart(tables)

    def _split(self, texts: Sequence[Pair]) -> tuple[list[int], list[int]]:
        """The choosing pairs in a random order, and the held-out ones. Each template is parted in proportion.

        Pairs of the same two prompts stay together, whichever of them is the original.
        """
        alike: dict[frozenset[str], list[int]] = {}
        for number, pair in enumerate(texts):
            alike.setdefault(frozenset(pair.prompts), []).append(number)
        rng, groups = np.random.default_rng(self.seed), list(alike.values())
        shuffled = [groups[at] for at in rng.permutation(len(groups))]
        shuffled.sort(key=lambda group: str(texts[group[0]].further.get("template")))
        is_held = np.diff(np.floor(np.arange(len(groups) + 1) * self.held_out + 0.5)) > 0
        choosing, held = (
            [at for group, one in zip(shuffled, is_held, strict=True) for at in group if one == side]
            for side in (False, True)
        )
        if not choosing or not held:
            raise BindlibError(
                f"held_out is {self.held_out}, and of {len(groups):,} distinct pairs that leaves none to "
                f"{'test' if choosing else 'choose'} the circuit. Give more pairs."
            )
        return rng.permutation(choosing).tolist(), sorted(held)

    def _positions(self, pairs: Pairs) -> Sequence[Position]:
        if self.positions is not None:
            return [None] if isinstance(self.positions, str) else self.positions
        prompts = [pairs.tokenized(at).prompts for at in range(len(pairs.texts))]
        marks = list(dict.fromkeys(name for one in prompts for name in one.marks))
        has_last = any(
            all(one.marks.get(name, [None])[0] == [len(one.original) - 1] for one in prompts) for name in marks
        )
        return [None] if not marks else marks if has_last else [*marks, "last"]

    def _cells(self, pairs: Pairs) -> list[Cell]:
        n_layers, n_heads = pairs.sizes
        cells = product(self.layers or range(n_layers), [*range(n_heads), None], self._positions(pairs))
        return [Cell(MLP if head is None else "heads", layer, head, position) for layer, head, position in cells]

    def _patches(self, pairs: Pairs, cells: Iterable[Cell], steps: int | None = None) -> Patches:
        """Their means are of the choosing pairs alone."""
        unseen = frozenset(self._split(pairs.texts)[1] if self.source == "mean" else ())
        return Patches(tuple(cells), self.source, self.metric, steps, unseen)

    def _ranking(self, pairs: Pairs, _: Sequence[pl.DataFrame]) -> Patches:
        return self._patches(pairs, self._cells(pairs), self.steps)

    def _candidates(self, rows: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """Cells by their numbers, with their summed estimates. A cell with zero has no way to the logits."""
        estimates = rows[0].drop_nulls("cell").cast({"estimate": pl.Float64})
        sums = estimates.group_by("cell", maintain_order=True).agg(pl.sum("estimate"))
        return _largest_first(sums.filter(pl.col("estimate") != 0), "estimate").head(self.size)

    def _confirming(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Patches:
        cells = self._cells(pairs)
        return self._patches(pairs, (cells[at] for at in self._candidates(rows)["cell"]))

    def _nodes(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> pl.DataFrame:
        cells, patches = self._confirming(pairs, rows).cells, metrics.scored(rows[1], self.metric, pairs.texts)
        gap = patches.filter(pl.col("cell").is_null())["gap"].sum()
        if not cells or not gap:
            raise BindlibError(
                "No patch at these positions changes the score, or the pairs' gaps cancel. Check the marks, and in "
                "every pair begin the answers with the one that the same side should give."
            )
        nodes = pl.DataFrame(
            {
                "node": [cell.name for cell in cells],
                "site": [cell.kind for cell in cells],
                "layer": pl.Series([cell.layer for cell in cells], dtype=pl.Int32),
                "head": pl.Series([cell.head for cell in cells], dtype=pl.Int32),
                "position": pl.Series(position_column([cell.position for cell in cells])),
                "estimate": self._candidates(rows)["estimate"] / gap,
            }
        )
        return _largest_first(nodes.hstack(_shares(patches).rename({"value": "exact"})), "exact")

    def _edges(self, pairs: Pairs, nodes: pl.DataFrame) -> list[Edge]:
        prompts = [pairs.tokenized(at).prompts for at in self._split(pairs.texts)[0][:_PATH_PAIRS]]
        return edges_between(cells_of(nodes.head(self.joined)), prompts)

    def _joining(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Patches:
        edges = self._edges(pairs, self._nodes(pairs, rows))
        return self._patches(pairs, (edge.cell for edge in edges))

    def _tested(self, pairs: Pairs, nodes: pl.DataFrame) -> list[tuple[int, str, tuple[Site, ...]]]:
        """For each size, the first nodes and the controls."""
        sites, rng = [cell.site for cell in cells_of(nodes)], np.random.default_rng(self.seed)
        heads = [cell.site for cell in self._cells(pairs) if cell.kind == "heads"]
        orders, tested = [rng.permutation(len(heads)) for _ in range(self.controls)], []
        for size in _sizes(len(sites)):
            count = sum(site.name == "heads" for site in sites[:size])
            tested.append((size, "found", tuple(sites[:size])))
            tested += [(size, "random", tuple(heads[at] for at in order[:count])) for order in orders]
        return tested

    def _testing(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Circuits:
        return self._circuits(tuple(sites for _, _, sites in self._tested(pairs, self._nodes(pairs, rows))))

    def _circuits(self, circuits: tuple[tuple[Site, ...], ...]) -> Circuits:
        return Circuits(circuits, self.ablation, self.metric, self.layers)


def cells_of(nodes: pl.DataFrame) -> list[Cell]:
    listed = nodes.select("site", "layer", "head", "position").iter_rows()
    return [Cell(site, layer, head, position_from(position)) for site, layer, head, position in listed]


def curve(tables: Tables, by: Sequence[str] = ()) -> pl.DataFrame:
    """Faithfulness on the held-out pairs, by the circuit's size."""
    rows, keys = tables["tests"], [*by, "circuit", "size", "heads"]
    if "layout" in by:
        rows = rows.join(tables["pairs"].select("pair", "layout"), on="pair", maintain_order="left")
    rows = summary.with_pairs(rows, tables, [name for name in by if name != "layout"])
    counts = rows.group_by(keys).agg(pairs=pl.len().cast(pl.Int64)).sort(keys)
    return summary.beside(counts, summary.ratios(rows, keys, pl.col("lost") - pl.col("change"), pl.col("lost")), keys)


def _sizes(most: int) -> list[int]:
    """2, 4, 8, 12, 16, 24, 32, 48 and so on."""
    steps = sorted({2, 4, *(base << power for base in (8, 12) for power in range(10))})
    return [*(size for size in steps if size < most), most]


def _shares(rows: pl.DataFrame) -> pl.DataFrame:
    """Of each cell, in their order."""
    return summary.effects(rows.drop_nulls("cell"), ["cell"]).select("value", "low", "high", "pairs")


def _largest_first(table: pl.DataFrame, column: str) -> pl.DataFrame:
    return table.sort(pl.col(column).abs(), descending=True, nulls_last=True, maintain_order=True)


def _edge_table(nodes: pl.DataFrame, edges: Sequence[Edge], paths: pl.DataFrame) -> pl.DataFrame:
    names = nodes["node"]
    ends = [(names[one.sender], "logits" if one.receiver is None else names[one.receiver], one.input) for one in edges]
    table = pl.DataFrame(ends, dict.fromkeys(("sender", "receiver", "input"), pl.String), orient="row")
    return _largest_first(table.hstack(_shares(paths)), "value")


def _position_table(pairs: Pairs, positions: Sequence[Position]) -> pl.DataFrame:
    """In the order in which they stand in the first original, with its `token` there."""
    prompts = pairs.tokenized(0).prompts
    places = [
        None if one is None else prompts.in_original(Cell("heads", 0, 0, one).site.positions)[0] for one in positions
    ]
    tokens = [None if at is None else prompts.tokenization.text([prompts.original[at]]) for at in places]
    columns = {"position": pl.Series(position_column(positions)), "index": pl.Series(places, dtype=pl.Int32)}
    return pl.DataFrame(columns | {"token": pl.Series(tokens, dtype=pl.String)}).sort("index", maintain_order=True)
