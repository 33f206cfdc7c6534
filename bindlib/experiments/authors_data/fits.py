"""Figure 5 from the authors' own cell means, beside what the paper prints.

The files hold no rows, so there are no intervals, no logits for the oracle, and no questions of the originals.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from bindlib.analysis.cell_means import Means, Split, split_cells
from bindlib.analysis.further_terms import FURTHER, choose_terms
from bindlib.analysis.logits import PAPER_GROUPS
from bindlib.analysis.mixture import checked_means, jss_of, weights_of
from bindlib.analysis.mixture_scores import VARIANTS, fit_variants
from bindlib.analysis.mixture_training import Fit
from bindlib.experiments.authors_data.files import FILES
from bindlib.store.results import Tables
from bindlib.store.specs import FitSettings

METRICS = ("jss", "kl_forward", "kl_reverse")
WEIGHTS = ("w_pos", "w_lex", "w_ref", "sigma_first", "sigma_middle", "sigma_last")
BETTER = "better"  # the variant with all the terms that were chosen

# Figure 5 and Table 3 of the paper: each of METRICS at t_entity 1, 2 and 3.
_PAPER = {
    "full": [(0.95, 0.96, 0.94), (0.22, 0.17, 0.26), (0.31, 0.21, 0.41)],
    "prevailing_view": [(0.42, 0.46, 0.45), (6.41, 5.61, 5.95), (3.41, 2.39, 2.78)],
    "oracle": [(0.96, 0.98, 0.96), (0.14, 0.08, 0.14), (0.32, 0.11, 0.24)],
    "one_hot_positional": [(0.86, 0.85, 0.85), (0.71, 0.67, 0.71), (1.00, 0.88, 0.88)],
    "no_positional": [(0.67, 0.68, 0.67), (1.75, 1.52, 1.71), (4.51, 2.37, 3.17)],
    "no_lexical": [(0.94, 0.91, 0.75), (0.39, 0.73, 1.76), (0.30, 0.37, 1.42)],
    "no_reflexive": [(0.69, 0.87, 0.92), (2.14, 1.08, 0.61), (2.10, 0.54, 0.44)],
    "positional_only": [(0.69, 0.84, 0.74), (2.10, 1.22, 1.82), (2.13, 0.73, 1.50)],
    "lexical_only": [(0.12, 0.27, 0.48), (9.19, 7.35, 5.32), (10.7, 5.55, 4.34)],
    "reflexive_only": [(0.55, 0.41, 0.20), (4.66, 6.18, 8.45), (4.28, 2.92, 5.40)],
    "uniform": [(0.44, 0.57, 0.49), (2.71, 1.96, 2.44), (7.57, 3.49, 4.84)],
}
# The paper's rows of one mechanism score below uniform, as only a one-hot that is not fitted can.
_PAPER |= {"hard_lexical": _PAPER["lexical_only"], "hard_reflexive": _PAPER["reflexive_only"]}
_SCHEMA = {"n": int, "t_entity": int, "variant": str, "metric": str, "value": float, "paper": float}

Row = tuple[str, str, float | None]  # variant, metric, value


def fit_cells(t_entity: int, settings: FitSettings, seed: int, cells: Tables) -> Tables:
    """Of one target. There are no tables if it has no file."""
    grids = [
        cells[Path(name).stem]["probability"].to_numpy().reshape((n,) * 4)
        for name, (n, target) in FILES.items()
        if target == t_entity and Path(name).stem in cells
    ]
    if not grids:
        return {}
    return {"fits": tabulate(grids, t_entity, settings, seed), "settings": pl.DataFrame([settings])}


def tabulate(grids: Sequence[np.ndarray], t_entity: int, settings: FitSettings, seed: int) -> pl.DataFrame:
    """From one target's grids [i_p, i_l, i_r, answer]. Further terms are tried on the largest."""
    rows, largest = [], max(map(len, grids))
    for grid in grids:
        n, means = len(grid), checked_means(grid)
        split = split_cells(n, means.rows[0] > 0, seed)
        fits, scores = fit_variants(means, split, settings, seed, has_logits=False)
        found: list[Row] = [
            (variant, metric, scores[variant][metric].item() if variant in scores else None)
            for variant in VARIANTS
            for metric in METRICS
        ]
        weights = {name: values[0] for name, values in weights_of(fits["full"]).items()}
        found += [("full", name, value) for name, value in summarize_weights(weights).items()]
        found += _further(fits["full"], means, split, settings, seed) if n == largest else []
        rows += [(n, t_entity, *row, _paper(n, t_entity, *row[:2])) for row in found]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def summarize_weights(weights: dict[str, np.ndarray]) -> dict[str, float]:
    """Equation 2's parameters as `WEIGHTS`, which can be compared across n."""
    sigma = weights["sigma"]
    means = (np.mean(weights[name]) for name in WEIGHTS[:3])
    return dict(zip(WEIGHTS, map(float, (*means, sigma[0], sigma[len(sigma) // 2], sigma[-1])), strict=True))


def _further(plain: Fit, means: Means, split: Split, settings: FitSettings, seed: int) -> Iterator[Row]:
    """The terms are fitted on the training cells, chosen on the validation cells and scored on the test cells."""

    def score(fit: Fit) -> float:
        return jss_of(fit.predict(split.test, means.queries), means, split.test).item()

    terms, last = {name: further for name, further in FURTHER.items() if further.term}, score(plain)
    for name, fit in choose_terms(plain, terms, means, split, settings, seed).items():
        yield name, "gain", score(fit) - last
        last = score(fit)
    yield BETTER, "jss", last


def _paper(n: int, t_entity: int, variant: str, metric: str) -> float | None:
    is_printed = n == PAPER_GROUPS and variant in _PAPER and metric in METRICS
    return _PAPER[variant][METRICS.index(metric)][t_entity - 1] if is_printed else None
