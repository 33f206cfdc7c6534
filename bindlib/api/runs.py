"""A run as the Python calls give it: its effects, its plot, and its difference from another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from bindlib.analysis.comparison import are_paired, share_differences, tabulate
from bindlib.analysis.effects import CELL, label, measurable, possible_effects, shares
from bindlib.api.arguments import require
from bindlib.errors import BindlibError
from bindlib.figures.finishing import on_its_own
from bindlib.figures.stacks import stack
from bindlib.figures.subplots import arranged
from bindlib.store import runs

if TYPE_CHECKING:
    import plotly.graph_objects as go

By = str | Sequence[str] | None
Where = pl.Expr | Mapping[str, Any] | None

_SITE = ("condition", "layer")
_ESTIMATE = ("value", "low", "high", "rows")


@dataclass(frozen=True, repr=False, eq=False)
class Run(runs.Run):
    """The prompts and patches of some replicates of one design."""

    _basis: Any = None  # within which it was patched

    def __repr__(self) -> str:
        spec, design = self.spec, self.spec.design
        parts = [
            spec.model.source,
            spec.task,
            design.kind,
            f"n_groups={design.n_groups}",
            f"t_entity={design.t_entity}",
        ]
        if spec.layer is not None:
            parts.append(f"layer={spec.layer}")
        if design.width > 1:
            parts.append(f"width={design.width}")
        if spec.prompting.offsets != (-1,):
            parts.append(f"offsets={list(spec.prompting.offsets)}")
        if self._basis is not None:
            parts.append("within a basis")
        return f"Run({', '.join(parts)}, replicates={len(self.sources)})"

    def effects(self, by: By = "i_p", where: Where = None, *, distinct: bool = True) -> pl.DataFrame:
        """Each effect's share within each group of rows, with its 95% interval over replicates.

        `by` and `where` may use the columns of `patches`, and `correct`, which says whether the original is
        answered rightly. Only the rows that tell the mechanisms apart count, unless `distinct` is False.
        Rows of different layers or conditions are never pooled. An effect that no row of a group could have,
        such as that of a mechanism without an index, is left out.
        """
        counts, keys = _counts(self, by, where, distinct)
        effects = _effects_in([counts], self)
        table = shares(counts, effects, keys).sort(*keys, pl.col("effect").cast(pl.Enum(effects)))
        return _measured(table, keys, counts).select(*keys, "effect", *_ESTIMATE)

    def plot(self, by: str = "i_p", where: Where = None) -> "go.Figure":
        """`effects` as stacked bars, with a panel for each layer or condition that is not on the axis."""
        require(by, str, "by", "one column's name")
        table, n = self.effects(by, where), self.spec.design.n_groups
        table = table.with_columns(n=n, chance=pl.lit(1 / n if n <= 4 else None, pl.Float64))
        table = table if table.schema[by].is_integer() else table.cast({by: pl.String})
        sites = [name for name in _SITE if name in table.columns and name != by]
        titled = {f"t_entity {self.spec.design.t_entity}": table}
        if sites:
            groups = table.group_by(sites, maintain_order=True)
            titled = {", ".join(map("{} {}".format, sites, values)): rows for values, rows in groups}
        return on_its_own(arranged([stack(title, rows, by) for title, rows in titled.items()]).plot)


def compare(first: Run, second: Run, by: By = "i_p", where: Where = None, *, distinct: bool = True) -> pl.DataFrame:
    """The first run's `effects` minus the second's. `paired` says whether they share their prompts."""
    for name, run in (("first", first), ("second", second)):
        require(run, Run, name, "a run from bindlib.patch_grid or bindlib.load_run")
    (ours, keys), (theirs, their_keys) = (_counts(run, by, where, distinct) for run in (first, second))
    if keys != their_keys:
        raise BindlibError(
            f"The runs' rows are grouped by {keys} and by {their_keys}. Choose one of each with `where`."
        )
    paired = are_paired(*(tabulate(run)["drawn"] for run in (first, second)))
    table = share_differences(ours, theirs, _effects_in([ours, theirs], first), keys, paired)
    return _measured(table, keys, ours, theirs).select(*keys, "effect", *_ESTIMATE, "first", "second", paired=paired)


def _counts(run: Run, by: By, where: Where, distinct: bool) -> tuple[pl.DataFrame, list[str]]:
    """Per replicate, with a 0 for each effect that could have occurred; and the columns that group them."""
    require(by, str | list | tuple | None, "by", "a column's name, or a list of them")
    require(where, pl.Expr | Mapping | None, "where", 'a polars expression, or a mapping such as {"i_l": 0}')
    keys = list(dict.fromkeys([by] if isinstance(by, str) else by or []))
    tests = [pl.col(name) == value for name, value in where.items()] if isinstance(where, Mapping) else [where]
    grouped, parts = list(dict.fromkeys(["replicate", *_SITE, *keys])), []
    if {"effect", "replicate"} & set(keys):
        raise BindlibError("`by` cannot hold effect or replicate: shares are of the one, and intervals over the other.")
    for prompts, patches in run.replicates():
        patches = patches.filter(pl.any_horizontal(pl.col(CELL).is_not_null()), pl.col("logits").is_not_null())
        if patches.is_empty():
            raise BindlibError(f"No mechanism predicts the rows of a {run.spec.design.kind} run. Read its `patches`.")
        tokens = pl.col("positions").cast(pl.List(pl.String)).list.join(", ")
        named = pl.when(condition="offsets").then(pl.format("offsets {}", tokens)).otherwise("condition")
        rows = label(patches.with_columns(condition=named)).join(
            prompts.select("correct", original_id="prompt_id"), on="original_id"
        )
        try:
            rows = rows.filter(pl.col("distinct") | (not distinct), *(test for test in tests if test is not None))
            parts.append(rows.group_by(*grouped, "effect").agg(count=pl.len().cast(pl.Int64)).drop_nulls(keys))
            parts.append(measurable(rows, grouped).with_columns(count=pl.lit(0, pl.Int64)).drop_nulls(keys))
        except pl.exceptions.PolarsError as error:
            raise BindlibError(f"`by` or `where` does not fit the rows: {str(error).splitlines()[0]}") from None
    if (counts := pl.concat(parts)).is_empty():
        raise BindlibError("No row is left. To keep those in which two indices agree, pass distinct=False.")
    return counts, [*(name for name in _SITE if name not in keys and counts[name].n_unique() > 1), *keys]


def _effects_in(counts: list[pl.DataFrame], run: Run) -> list[str]:
    """The usual ones in stacking order, and then any others."""
    both = pl.concat(table.select("condition", "effect") for table in counts)
    n, conditions = run.spec.design.n_groups, both["condition"].unique().sort()
    possible = (effect for condition in conditions for effect in possible_effects(n, condition))
    return list(dict.fromkeys([*possible, *both["effect"].unique().sort()]))


def _measured(table: pl.DataFrame, keys: list[str], *counts: pl.DataFrame) -> pl.DataFrame:
    """The rows whose effect each table of counts lists for their group."""
    for listed in counts:
        table = table.join(listed, on=[*keys, "effect"], how="semi", nulls_equal=True, maintain_order="left")
    return table
