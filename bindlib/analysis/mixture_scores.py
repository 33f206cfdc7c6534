"""Figure 5: the mixture, its variants and its baselines, each refitted for the jackknife."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bindlib.analysis.cell_means import Cells, Means, Split, estimate_of, fold_sums, jackknife_means, split_cells
from bindlib.analysis.effects import CELL
from bindlib.analysis.mixture import BOUNDS, equation_2, scores_of, weights_of
from bindlib.analysis.mixture_model import EQUATION_2, GAUSSIAN, LEXICAL, REFLEXIVE, L, P, R, Term, at
from bindlib.analysis.mixture_training import Fit, train_jackknife
from bindlib.errors import BindlibError
from bindlib.store.results import Tables
from bindlib.store.runs import Run
from bindlib.store.specs import FitSettings

# The paper's eleven rows in its order, and two further one-hots.
VARIANTS = {
    "full": "M (L one-hot, R one-hot, P Gauss)",
    "prevailing_view": "P one-hot (prevailing view)",
    "oracle": "M with P oracle",
    "one_hot_positional": "M with P one-hot",
    "no_positional": "M without P",
    "no_lexical": "M without L",
    "no_reflexive": "M without R",
    "positional_only": "M without R and L",
    "lexical_only": "M without P and R",
    "reflexive_only": "M without P and L",
    "uniform": "Uniform",
    "hard_lexical": "L one-hot (not fitted)",
    "hard_reflexive": "R one-hot (not fitted)",
}
_FITTED = {
    "full": EQUATION_2,
    "oracle": (LEXICAL, REFLEXIVE),
    "one_hot_positional": (Term(at(P), at(P), start=1.0), LEXICAL, REFLEXIVE),  # one weight per i_P
    "no_positional": (LEXICAL, REFLEXIVE),
    "no_lexical": (GAUSSIAN, REFLEXIVE),
    "no_reflexive": (GAUSSIAN, LEXICAL),
    "positional_only": (GAUSSIAN,),
    "lexical_only": (LEXICAL,),
    "reflexive_only": (REFLEXIVE,),
}
_HARD = {"prevailing_view": P, "hard_lexical": L, "hard_reflexive": R}
_PAIRS = [*((name, "full") for name in VARIANTS if name != "full"), ("no_lexical", "no_reflexive")]

_ESTIMATE = dict.fromkeys(("value", "low", "high", "error", "freedom"), float) | {"rows": int}
_SCHEMAS: dict[str, Mapping[str, Any]] = {
    "mixture_scores": {"variant": str, "metric": str} | _ESTIMATE,
    "mixture_differences": {"variant": str, "baseline": str, "metric": str} | _ESTIMATE,
    "mixture_weights": {"parameter": str, "index": int} | _ESTIMATE,
    "mixture_cells": dict.fromkeys(CELL, int)
    | {"split": str, "rows": int}
    | dict.fromkeys(("measured", "predicted"), pl.List(pl.Float32)),
    "mixture_notes": {"note": str},
}


def tabulate(run: Run, settings: FitSettings) -> Tables:
    return tabulate_means(jackknife_means(fold_sums(run)), settings, run.spec.seed)


def tabulate_means(means: Means, settings: FitSettings, seed: int, has_logits: bool = True) -> Tables:
    """If the grid has too few cells, `mixture_notes` says so and the other tables are empty."""
    n = means.probabilities.shape[1]
    empty = {name: pl.DataFrame(schema=schema) for name, schema in _SCHEMAS.items()}
    try:
        split = split_cells(n, means.rows[0] > 0, seed)
    except BindlibError as error:
        return empty | {"mixture_notes": pl.DataFrame({"note": [str(error)]})}

    fits, scores = fit_variants(means, split, settings, seed, has_logits)
    tested, trained = (int(means.rows[0, cells].sum()) for cells in (split.test, split.train))
    parts = {
        "mixture_scores": [
            estimate_of(values, BOUNDS[metric], variant=name, metric=metric, rows=tested)
            for name in VARIANTS
            for metric, values in scores.get(name, {}).items()
        ],
        "mixture_differences": [
            estimate_of(values - scores[other][metric], variant=name, baseline=other, metric=metric, rows=tested)
            for name, other in _PAIRS
            for metric, values in scores.get(name, {}).items()
        ],
        "mixture_weights": [
            estimate_of(
                values, BOUNDS.get(name, ()), parameter=name, index=range(n) if values.ndim > 1 else None, rows=trained
            )
            for name, values in weights_of(fits["full"]).items()
        ],
        "mixture_cells": [_cells(means, split, fits["full"].predict(np.arange(n**3), means.queries)[0])],
    }
    return {name: pl.concat([table, *parts.get(name, [])], how="diagonal_relaxed") for name, table in empty.items()}


def fit_variants(
    means: Means, split: Split, settings: FitSettings, seed: int, has_logits: bool = True
) -> tuple[dict[str, Fit], dict[str, dict[str, np.ndarray]]]:
    """The fits, and each variant's scores by metric. Without logits there is no oracle."""
    n = means.probabilities.shape[1]
    fits = {
        name: train_jackknife(
            replace(equation_2(n, settings), terms=terms, oracle=name == "oracle"), means, split, settings, seed
        )
        for name, terms in _FITTED.items()
        if has_logits or name != "oracle"
    }
    one_hots = Cells(n, split.test).one_hots
    predictions = {name: fit.predict(split.test, means.queries) for name, fit in fits.items()}
    predictions |= {name: one_hots[mechanism] for name, mechanism in _HARD.items()}
    predictions["uniform"] = np.full(one_hots.shape[1:], 1 / n)
    return fits, {name: scores_of(guess, means, split.test, settings.kl_floor) for name, guess in predictions.items()}


def _cells(means: Means, split: Split, predicted: np.ndarray) -> pl.DataFrame:
    cells = np.flatnonzero(means.rows[0])
    labels = np.select([np.isin(cells, part) for part in split], Split._fields, "")
    indices = dict(zip(CELL, Cells(len(predicted), cells).indices, strict=True))
    distributions = {"measured": means.probabilities[0], "predicted": predicted}
    table = pl.DataFrame(
        indices
        | {"split": labels, "rows": means.rows[0, cells].astype(int)}
        | {name: values[:, cells].T for name, values in distributions.items()}
    )
    return table.cast(dict.fromkeys(distributions, pl.List(pl.Float32)))
