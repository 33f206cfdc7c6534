"""95% intervals over replicates. Rows within a replicate are not independent, so none is made from rows."""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

MIN_REPLICATES = 3
MAX_FOLDS = 10
_LEVEL = 0.975  # of each end


class Estimate(NamedTuple):
    """A value with its standard error and interval, which are NaN below three replicates. Fields may be arrays."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    error: np.ndarray
    freedom: np.ndarray

    def rescaled(self, factor: float, shift: float = 0) -> "Estimate":
        """Of factor × value + shift."""
        value, *ends = (factor * part + shift for part in (self.value, self.low, self.high))
        return Estimate(value, np.minimum(*ends), np.maximum(*ends), abs(factor) * self.error, self.freedom)

    def within(self, least: float = -np.inf, most: float = np.inf) -> "Estimate":
        """Cut to the values that the quantity can take. The true value is among them, so no coverage is lost."""
        value, low, high = (np.clip(part, least, most) for part in (self.value, self.low, self.high))
        return self._replace(value=value, low=low, high=high)

    def columns(self) -> dict[str, pl.Series]:
        """The columns in which every table gives an estimate."""
        parts = zip(self._fields, np.broadcast_arrays(*self), strict=True)
        return {name: pl.Series(part.flatten(), dtype=pl.Float64).fill_nan(None) for name, part in parts}


UNKNOWN = Estimate(*np.full(5, np.nan))


def estimates_in(table: pl.DataFrame, suffix: str = "") -> Estimate:
    return Estimate(*(table[name + suffix].cast(pl.Float64).to_numpy() for name in Estimate._fields))


def estimate_in(table: pl.DataFrame) -> Estimate:
    """Of a table with one row, or with none."""
    return Estimate(*(field[0] for field in estimates_in(table))) if len(table) else UNKNOWN


def student(value: np.ndarray, error: np.ndarray, freedom: np.ndarray) -> Estimate:
    reach = _quantile(freedom) * error
    return Estimate(value, value - reach, value + reach, error, freedom)


def as_share(estimate: Estimate, rows: np.ndarray | int) -> Estimate:
    """With Wilson's interval, for as many independent rows as would be equally precise (Korn and Graubard, 1998).

    That is never more rows than there are. Replicates that all agree show no spread, and count as independent rows.
    """
    share, z = estimate.value, NormalDist().inv_cdf(_LEVEL)
    with np.errstate(divide="ignore", invalid="ignore"):
        size = np.where(estimate.error < 1e-9, rows, share * (1 - share) / estimate.error**2)
        padding = z**2 / np.minimum(rows, size * (z / _quantile(estimate.freedom)) ** 2)
        reach = np.sqrt(padding * share * (1 - share) + padding**2 / 4)
    low, high = ((share + padding / 2 + side * reach) / (1 + padding) for side in (-1, 1))
    return estimate._replace(low=np.clip(low, 0, share), high=np.clip(high, share, 1))  # against rounding


def _quantile(freedom: np.ndarray) -> np.ndarray:
    from scipy.special import stdtrit  # It is slow to import, and planning a study imports this module.

    return stdtrit(np.maximum(freedom, 1), _LEVEL)


def fold_of(replicate: int, replicates: int) -> int:
    """The jackknife leaves out one fold of replicates at a time, of ten at most."""
    return replicate % min(replicates, MAX_FOLDS)


def from_leave_outs(value: np.ndarray, left_out: np.ndarray) -> Estimate:
    """The jackknife, given a statistic of all folds, and of all but each one (the first axis)."""
    count = len(left_out)
    error = np.sqrt((count - 1) * left_out.var(axis=0)) if count >= MIN_REPLICATES else value * np.nan
    return student(value, error, np.asarray(count - 1))


def jackknife(sums: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> Estimate:
    """Of a statistic of totals, given each replicate's or fold's contribution on the first axis."""
    total, count = sums.sum(axis=0), min(len(sums), MAX_FOLDS)
    with np.errstate(divide="ignore", invalid="ignore"):
        left_out = [statistic(total - sums[fold::count].sum(axis=0)) for fold in range(count)]
        return from_leave_outs(np.asarray(statistic(total)), np.array(left_out))


def ratio(table: pl.DataFrame, by: Sequence[str], numerator: str, denominator: str) -> pl.DataFrame:
    """Sum over sum for each group of a table with a `replicate` column, jackknifed.

    The result has the columns `by`, the two sums, and those of `Estimate.columns`. A group counts only the
    replicates in which it has rows. If every row counts some whole number of hits out of a whole number of
    trials, the ratio is a share and has the interval of `proportion`.
    """
    hits, trials = pl.col(numerator).cast(pl.Float64), pl.col(denominator)
    are_hits = table.select(((hits == hits.round()) & hits.is_between(0, trials)).all()).item()
    if are_hits and table.schema[denominator].is_integer():
        return proportion(table, by, numerator, denominator)
    return plain_ratio(table, by, numerator, denominator)


def plain_ratio(table: pl.DataFrame, by: Sequence[str], numerator: str, denominator: str) -> pl.DataFrame:
    """`ratio` with Student's interval, whatever the values."""
    keys = [*by] or ["_all"]
    top, bottom = pl.col(numerator), pl.col(denominator)
    folds = (
        table.with_columns(_all=0)
        .filter(bottom != 0)
        .with_columns(_fold=(pl.col("replicate").rank("dense").over(keys) - 1) % MAX_FOLDS)
        .group_by(*keys, "_fold")
        .agg(top.sum(), bottom.sum())
        .sort(*keys, "_fold")
    )
    left_out, count = (top.sum() - top) / (bottom.sum() - bottom), pl.len().cast(pl.Int64)
    groups = folds.group_by(keys, maintain_order=True).agg(
        top.sum(),
        bottom.sum(),
        value=top.sum() / bottom.sum(),
        error=pl.when(count >= MIN_REPLICATES).then(((count - 1) * left_out.var(ddof=0)).sqrt()),
        freedom=count - 1,
    )
    estimate = student(*(groups[name].cast(pl.Float64).to_numpy() for name in ("value", "error", "freedom")))
    return groups.select(*by, numerator, denominator).with_columns(**estimate.columns())


def proportion(table: pl.DataFrame, by: Sequence[str], hits: str, rows: str) -> pl.DataFrame:
    """`ratio` for a share of rows: its interval stays within 0 and 1, and has a width even without a hit."""
    found = plain_ratio(table, by, hits, rows)
    return found.with_columns(**as_share(estimates_in(found), found[rows].to_numpy()).columns())


def difference(first: Estimate, second: Estimate, jointly: Estimate | None = None) -> Estimate:
    """Each end of the interval combines the two sides' own, so it suits shares too (Zou and Donner, 2008).

    For independent runs the degrees of freedom are Welch's. If the two come from the same replicates, `jointly`
    is the jackknife of their difference, which gives their correlation.
    """
    one, other = first.error**2, second.error**2
    with np.errstate(divide="ignore", invalid="ignore"):
        if jointly is None:
            error, welch = (
                np.sqrt(one + other),
                (one + other) ** 2 / (one**2 / first.freedom + other**2 / second.freedom),
            )
            freedom = np.where(np.isfinite(welch), welch, np.minimum(first.freedom, second.freedom))
        else:
            error, freedom = jointly.error, jointly.freedom
        correlation = np.where(one * other > 1e-24, (one + other - error**2) / (2 * np.sqrt(one * other)), 0)
    own, others = (_quantile(freedom) / _quantile(side.freedom) for side in (first, second))

    def reach(of_first: np.ndarray, of_second: np.ndarray) -> np.ndarray:
        a, b = own * of_first, others * of_second
        return np.sqrt((a - b) ** 2 + 2 * a * b * (1 - correlation.clip(-1, 1)))

    value = first.value - second.value
    low = value - reach(first.value - first.low, second.high - second.value)
    high = value + reach(first.high - first.value, second.value - second.low)
    return Estimate(value, low, high, error, freedom)


def subtract(first: pl.DataFrame, second: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
    """The differences between the estimates of two independent runs, where both have one."""
    both = first.join(second, on=on, suffix="_second", maintain_order="left")
    gap = difference(estimates_in(both), estimates_in(both, "_second"))
    return both.select(*on, rows=pl.col("rows") + pl.col("rows_second")).with_columns(**gap.columns())
