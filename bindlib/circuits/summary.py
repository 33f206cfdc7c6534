"""How much of the difference between a pair's two prompts each patch of a scan, or each intervention, restores."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bindlib.analysis.intervals import plain_ratio
from bindlib.errors import BindlibError
from bindlib.store.results import Tables

SITE = ["layer", "position", "head"]
CLEAN = ["original_logits", "counterfactual_logits"]
MOVES = ["moved", "change"]  # as `metrics.scored` adds them. A result's rows keep them for later summaries.
MIN_MASS = 0.01  # of a pair's answers, after the prompt that gives them more


def tabulate(rows: pl.DataFrame, layouts: pl.DataFrame) -> Tables:
    """Of a scan's scored rows."""
    tables = {"rows": own_columns(rows, SITE), "pairs": pairs_of(rows, layouts), "layouts": layouts.drop("pair")}
    return tables | {"summary": of_scan(tables)}


def tabulate_estimates(rows: pl.DataFrame, cells: pl.DataFrame, checked: pl.DataFrame, layouts: pl.DataFrame) -> Tables:
    """The `checked` rows are exact patches of the `cells`, which they know by number."""
    exact = checked.join(cells.drop("layout").with_row_index("cell"), on="cell").select("pair", *SITE, exact="moved")
    rows = rows.join(exact, on=["pair", *SITE], how="left", nulls_equal=True, maintain_order="left")
    moved = pl.col("estimate").cast(pl.Float64)
    rows = rows.with_columns(moved=moved, change=pl.lit(None, pl.Float64) if "kl" in checked.columns else moved)
    tables = {"rows": rows, "pairs": pairs_of(checked, layouts), "layouts": layouts.drop("pair")}
    return tables | {"summary": of_scan(tables)}


def own_columns(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Without those that are the same in all rows of a pair."""
    return rows.select("pair", *keys, "logits", pl.col("^kl_.*$"), *MOVES)


def pairs_of(rows: pl.DataFrame, layouts: pl.DataFrame) -> pl.DataFrame:
    pairs = rows.unique("pair", keep="first", maintain_order=True).sort("pair")
    pairs = pairs.join(layouts.select("layout", "pair").explode("pair"), on="pair", maintain_order="left")
    return pairs.select("pair", *CLEAN, "gap", "layout", "mass")


def pooled(rows: pl.DataFrame, layouts: pl.DataFrame) -> pl.DataFrame:
    """A position from the start is summed within each layout. The others are summed over all, and have no layout."""
    layouts = layouts.select("layout", "pair")
    layouts = layouts.explode("pair").drop_nulls() if layouts.schema["pair"] == pl.List else layouts
    is_apart = (pl.col("position").cast(pl.Int32, strict=False) >= 0) | (layouts["layout"].n_unique() == 1)
    return rows.join(layouts, on="pair", maintain_order="left").with_columns(layout=pl.when(is_apart).then("layout"))


def of_scan(tables: Tables, by: Sequence[str] = ()) -> pl.DataFrame:
    rows, keys = with_pairs(pooled(tables["rows"], tables["pairs"]), tables, by), [*by, "layout", *SITE]
    summary = effects(rows, keys)
    if "exact" in rows.columns:
        exact = ratios(rows.drop_nulls("exact"), keys, pl.col("exact"), pl.col("gap"), "exact")
        changes = ratios(rows.drop_nulls("exact"), keys, pl.col("exact"), pl.lit(1), "exact_change")
        summary = beside(beside(summary, exact, keys), changes.select(*keys, "exact_change"), keys)
        summary = summary.with_columns(method=pl.lit("attribution"))
        if summary["change"].is_null().all():
            summary = summary.drop("exact_change")
    return summary.select(pl.exclude("layout"), "layout")


def with_pairs(rows: pl.DataFrame, tables: Tables, by: Sequence[str]) -> pl.DataFrame:
    """The rows with their pairs' gaps, and with some of their pairs' further keys."""
    further = tables.get("further", tables["pairs"].select("pair"))
    taken = {*rows.columns, "gap", "pairs", "value", "low", "high", "method", "faithfulness", "kept"}
    known = [name for name in further.columns if name not in taken]
    if unknown := [name for name in by if name not in known]:
        remedy = f"Choose from: {', '.join(known)}" if known else "Give each pair a further key, such as `template`"
        raise BindlibError(f"by is {unknown[0]!r}, which is no further key of the pairs, or is taken. {remedy}.")
    own = tables["pairs"].select("pair", "gap").join(further.select("pair", *by), on="pair")
    return rows.join(own, on="pair", maintain_order="left")


def effects(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The share of the gap, over the `pairs` that have one; and the mean `change` of the score, over all.

    The share is 0 where a row changes nothing, and 1 where it gives the counterfactual's score.
    """
    counts = rows.group_by(keys).agg(pairs=(pl.col("gap").fill_null(0) != 0).sum().cast(pl.Int64)).sort(keys)
    shares = beside(counts, ratios(rows, keys, pl.col("moved"), pl.col("gap")), keys)
    return beside(shares, ratios(rows, keys, pl.col("change"), pl.lit(1), "change"), keys)


def ratios(rows: pl.DataFrame, keys: Sequence[str], top: pl.Expr, bottom: pl.Expr, name: str = "") -> pl.DataFrame:
    """Sum over sum with its interval over pairs: as value, low and high, or as `name`, name_low and name_high."""
    # The pairs are shuffled, since templates that take turns could otherwise each fill a fold of the jackknife.
    numbers, which = np.unique(rows["pair"].to_numpy(), return_inverse=True)
    shuffled = np.random.default_rng(0).permutation(len(numbers))[which]
    terms = rows.with_columns(_top=top, _bottom=bottom).select(*keys, "_top", "_bottom", replicate=shuffled)
    found = plain_ratio(terms.drop_nulls(["_top", "_bottom"]), keys, "_top", "_bottom")
    ends = pl.col("value", "low", "high")
    found = found.select(*keys, pl.when(ends.is_finite()).then(ends))  # gaps may cancel exactly
    return found.rename({"value": name, "low": f"{name}_low", "high": f"{name}_high"}) if name else found


def beside(table: pl.DataFrame, more: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    return table.join(more, on=keys, how="left", nulls_equal=True, maintain_order="left")


def doubts(tables: Tables) -> list[str]:
    """Why the shares may mean little."""
    found, pairs, metric = [], tables["pairs"], tables["about"]["metric"][0]
    if len(faint := pairs.filter(pl.col("mass") < MIN_MASS).sort("mass", "pair")):
        found.append(
            f"The candidates hold only {faint['mass'][0]:.2g} of the probability in pair {faint['pair'][0]}, and under "
            f"{MIN_MASS} in {len(faint):,} of the {len(pairs):,} pairs. Check that their answers begin with a space "
            "where they need one, and that their prompts do not end with one."
        )
    if " or " in metric:
        found.append(
            f"Each pair counts by its {metric}, as its answers allow, so the shares mix two measures. Take the two "
            "kinds apart."
        )
    asked, alone = tables["about"].row(0, named=True), int(pairs["layout"].is_unique().sum())
    if "mean" in (asked.get("source"), asked.get("ablation")) and alone > len(pairs) / 4:
        found.append(
            f"Of the {len(pairs):,} pairs, {alone:,} are alone in their layout, so their mean is just their own "
            "counterfactual. Give several equally long pairs of each template."
        )
    rising, falling = int((pairs["gap"] > 0).sum()), int((pairs["gap"] < 0).sum())
    if not rising + falling and pairs["gap"].count():
        found.append(f"No counterfactual changes the {metric}, so there is nothing to restore.")
    gaps = pairs["gap"].drop_nulls().to_numpy()
    sums = sorted([gaps[gaps > 0].sum(), -gaps[gaps < 0].sum()])
    if sums[0] > sums[1] / 10:  # a few small gaps of the other sign are to be expected
        found.append(
            f"The counterfactual raises the {metric} in {rising} pairs and lowers it in {falling}, so they cancel in "
            "the shares. In every pair, begin the answers with the one that the counterfactual should give."
        )
    return found
