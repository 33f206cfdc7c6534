"""95% intervals over replicates. Rows within a replicate are not independent, so none is made from rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit

MIN_REPLICATES = 3
MAX_BLOCKS = 10


class Estimate(NamedTuple):
    """A value with its standard error, which is NaN below three replicates. Fields may be arrays."""

    value: np.ndarray
    error: np.ndarray
    freedom: np.ndarray

    @property
    def low(self) -> np.ndarray:
        return self.value - self._reach

    @property
    def high(self) -> np.ndarray:
        return self.value + self._reach

    @property
    def _reach(self) -> np.ndarray:
        return stdtrit(np.maximum(self.freedom, 1), 0.975) * self.error

    def columns(self) -> dict[str, pl.Series]:
        """The columns in which every table gives an estimate."""
        parts = {"value": self.value, "low": self.low, "high": self.high, "error": self.error}
        parts["freedom"] = np.broadcast_to(self.freedom, np.shape(self.value))
        return {name: pl.Series(np.ravel(part), dtype=pl.Float64).fill_nan(None) for name, part in parts.items()}


def estimates_in(table: pl.DataFrame, suffix: str = "") -> Estimate:
    return Estimate(*(table[name + suffix].cast(pl.Float64).to_numpy() for name in Estimate._fields))


def mean(samples: np.ndarray) -> Estimate:
    """Student's t over the first axis, which is the replicate."""
    count, value = len(samples), samples.mean(axis=0)
    error = samples.std(axis=0, ddof=1) / np.sqrt(count) if count >= MIN_REPLICATES else value * np.nan
    return Estimate(value, error, np.asarray(count - 1))


def block_of(replicate: int, replicates: int) -> int:
    """The jackknife leaves out one block of replicates at a time, of ten at most."""
    return replicate % min(replicates, MAX_BLOCKS)


def from_leave_outs(value: np.ndarray, left_out: np.ndarray) -> Estimate:
    """The jackknife, given a statistic of all blocks, and of all but each one (the first axis)."""
    count = len(left_out)
    error = np.sqrt((count - 1) * left_out.var(axis=0)) if count >= MIN_REPLICATES else value * np.nan
    return Estimate(value, error, np.asarray(count - 1))


def jackknife(sums: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> Estimate:
    """Of a statistic of totals, given each replicate's or block's contribution on the first axis."""
    total, count = sums.sum(axis=0), min(len(sums), MAX_BLOCKS)
    with np.errstate(divide="ignore", invalid="ignore"):
        left_out = [statistic(total - sums[block::count].sum(axis=0)) for block in range(count)]
        return from_leave_outs(np.asarray(statistic(total)), np.array(left_out))


def ratio(table: pl.DataFrame, by: Sequence[str], numerator: str, denominator: str) -> pl.DataFrame:
    """Sum over sum for each group of a table with a `replicate` column, jackknifed.

    The result has the columns `by`, the two sums, and those of `Estimate.columns`. A group counts only the
    replicates in which it has rows.
    """
    keys = [*by] or ["_all"]
    top, bottom = pl.col(numerator), pl.col(denominator)
    blocks = (
        table.with_columns(_all=0)
        .filter(bottom > 0)
        .with_columns(_block=(pl.col("replicate").rank("dense").over(keys) - 1) % MAX_BLOCKS)
        .group_by(*keys, "_block")
        .agg(top.sum(), bottom.sum())
        .sort(*keys, "_block")
    )
    left_out, count = (top.sum() - top) / (bottom.sum() - bottom), pl.len().cast(pl.Int64)
    groups = blocks.group_by(keys, maintain_order=True).agg(
        top.sum(),
        bottom.sum(),
        value=top.sum() / bottom.sum(),
        error=pl.when(count >= MIN_REPLICATES).then(((count - 1) * left_out.var(ddof=0)).sqrt()),
        freedom=count - 1,
    )
    return groups.select(*by, numerator, denominator).with_columns(**estimates_in(groups).columns())


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Of two estimates from independent runs, with Welch's degrees of freedom."""
    one, other = first.error**2, second.error**2
    with np.errstate(divide="ignore", invalid="ignore"):
        freedom = (one + other) ** 2 / (one**2 / first.freedom + other**2 / second.freedom)
    freedom = np.where(np.isfinite(freedom), freedom, np.minimum(first.freedom, second.freedom))
    return Estimate(first.value - second.value, np.sqrt(one + other), freedom)


def subtract(first: pl.DataFrame, second: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
    """The differences between the estimates of two independent runs, where both have one."""
    both = first.join(second, on=on, suffix="_second", maintain_order="left")
    gap = difference(estimates_in(both), estimates_in(both, "_second"))
    return both.select(*on, rows=pl.col("rows") + pl.col("rows_second")).with_columns(**gap.columns())
