"""Errors with no patch (§5), and how well the mixture foretells them.

With no patch the three mechanisms agree on the queried group, so the mixture's prediction is its cell
i_P = i_L = i_R. That is a mean distribution, and is compared with mean probabilities, never with argmaxes.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from bindlib.analysis.divergences import jsd
from bindlib.analysis.intervals import MAX_FOLDS, as_share, fold_of, jackknife
from bindlib.store.results import Tables
from bindlib.store.runs import Run, as_matrix, softmax

MEASURED, PREDICTED, BASELINE = "measured", "mixture", "ignoring position"
_GAP = f"{PREDICTED} − {BASELINE}"
Summary = Callable[[np.ndarray], np.ndarray]  # of mean distributions, [answer, query]


def tabulate(run: Run) -> Tables:
    """`natural_sums` keeps the jackknife's folds, since the mixture comes from another run."""
    n, replicates = run.spec.design.n_groups, len(run.sources)
    chosen, probability = np.zeros((2, min(replicates, MAX_FOLDS), n, n))
    for replicate, (_, patches) in enumerate(run.replicates()):
        logits, asked = as_matrix(patches["logits"]), np.eye(n)[patches["i_query"].to_numpy()]
        chosen[fold_of(replicate, replicates)] += np.eye(n)[logits.argmax(axis=1)].T @ asked
        probability[fold_of(replicate, replicates)] += softmax(logits).T @ asked
    fold, answer, query = np.indices(chosen.shape).reshape(3, -1)
    sums = pl.DataFrame({"fold": fold, "prediction": answer, "i_query": query})
    shares = as_share(jackknife(chosen, _normalized), chosen.sum(axis=(0, 1))).columns()
    rows = np.tile(chosen.sum(axis=(0, 1)), n).astype(int)
    return {
        "natural_sums": sums.with_columns(chosen=chosen.ravel().astype(int), probability=probability.ravel()),
        "natural_answers": sums.filter(fold=0).drop("fold").with_columns(rows=rows, **shares),
    }


def agreeing_cells(cells: pl.DataFrame, n: int) -> np.ndarray | None:
    """The mixture's [answer, query] from a table `mixture_cells`; None if the grid lacks such a cell."""
    agreeing = cells.filter(i_l=pl.col("i_p"), i_r=pl.col("i_p")).sort("i_p")
    return as_matrix(agreeing["predicted"]).T.astype(np.float64) if len(agreeing) == n else None


def compare(sums: pl.DataFrame, mixture: np.ndarray | None) -> Tables:
    """The right answer's probability by position, the wrong ones' by offset, and each prediction's JSS."""
    n = sums["i_query"].n_unique()
    folds, rows = sums["probability"].to_numpy().reshape(-1, n, n), int(sums["chosen"].sum())
    sources: dict[str, Summary] = {MEASURED: lambda measured: measured, BASELINE: _ignoring_position}
    if mixture is not None:
        sources[PREDICTED] = lambda _: mixture

    def table(summaries: dict[str, Summary], **keys: object) -> pl.DataFrame:
        estimates = {name: jackknife(folds, _after(_normalized, summary)) for name, summary in summaries.items()}
        possible = {name: found.within(-1 if name == _GAP else 0, 1) for name, found in estimates.items()}
        return pl.concat(pl.DataFrame({"source": name} | keys | found.columns()) for name, found in possible.items())

    def each(summary: Summary) -> dict[str, Summary]:
        return {name: _after(source, summary) for name, source in sources.items()}

    scores = {name: _similarity(source) for name, source in sources.items() if name != MEASURED}
    if mixture is not None:
        scores[_GAP] = lambda measured: scores[PREDICTED](measured) - scores[BASELINE](measured)
    # The mixture's own uncertainty comes from the grid, and is unknown here rather than zero.
    unknown = pl.when(pl.col("source") != PREDICTED).then(pl.col("low", "high", "error", "freedom")).name.keep()
    return {
        "right": table(each(np.diag), i_query=range(n), rows=rows // n).with_columns(unknown),
        "wrong": table(each(_by_offset), offset=_offsets(n), rows=rows).with_columns(unknown),
        "scores": table(scores, answers=["all", "wrong"], rows=rows),
    }


def _after(first: Summary, second: Summary) -> Summary:
    return lambda distributions: second(first(distributions))


def _normalized(totals: np.ndarray) -> np.ndarray:
    return totals / totals.sum(axis=0)


def _wrong(distributions: np.ndarray) -> np.ndarray:
    return distributions * (1 - np.eye(len(distributions)))


def _ignoring_position(measured: np.ndarray) -> np.ndarray:
    """The right answer gets its overall mean probability everywhere, and the others share the rest."""
    n, right = len(measured), np.diag(measured).mean()
    return np.where(np.eye(n), right, _wrong(measured).sum() / (n * (n - 1)))


def _offsets(n: int) -> list[int]:
    return [offset for offset in range(1 - n, n) if offset]


def _by_offset(distributions: np.ndarray) -> np.ndarray:
    """The share of all wrong probability that lies so many groups after the queried one."""
    totals = np.array([np.trace(distributions, -offset) for offset in _offsets(len(distributions))])
    return _normalized(totals)


def _similarity(source: Summary) -> Summary:
    """The mean JSS over positions: of whole distributions, and of the wrong answers' alone."""

    def scores(measured: np.ndarray) -> np.ndarray:
        pair = measured, source(measured)
        return 1 - np.array([jsd(*pair).mean(), jsd(*(_normalized(_wrong(each)) for each in pair)).mean()])

    return scores
