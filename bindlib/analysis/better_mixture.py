"""Add terms to Equation 2 on one half of the replicates, and judge them on the other half's test cells."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from bindlib.analysis.cell_means import (
    Cells,
    Means,
    Split,
    estimate_of,
    fold_sums,
    jackknife_means,
    means_of,
    split_cells,
)
from bindlib.analysis.further_terms import FURTHER, Further
from bindlib.analysis.mixture import equation_2, jss_of
from bindlib.analysis.mixture_model import LEXICAL, REFLEXIVE
from bindlib.analysis.mixture_training import Fit, train, train_jackknife
from bindlib.analysis.noise_ceiling import MIN_FOR_CEILING, ceilings, obstacle_to_ceiling
from bindlib.store.results import Tables
from bindlib.store.runs import Run
from bindlib.store.specs import FitSettings

MAX_TERMS = 6
# A term must remove this share of the validation JSD, and this many bits, which is above Adam's jitter.
_MIN_SHARE, _MIN_BITS = 0.01, 1e-4
_TRIAL_EPOCHS = 100


def tabulate(run: Run, settings: FitSettings) -> Tables:
    if obstacle := obstacle_to_ceiling(run, 2 * MIN_FOR_CEILING):
        return {"better_mixture_notes": pl.DataFrame({"note": [obstacle]})}
    n, seed = run.spec.design.n_groups, run.spec.seed
    split = split_cells(n, np.ones(n**3), seed)
    seen = means_of(fold_sums(replace(run, sources=run.sources[::2])).sum(axis=0, keepdims=True))
    unseen_sums = fold_sums(replace(run, sources=run.sources[1::2]))
    unseen = jackknife_means(unseen_sums)

    plain = train(equation_2(n, settings), seen, split, settings, seed)
    oracle = train(replace(plain.model, terms=(LEXICAL, REFLEXIVE), oracle=True), seen, split, settings, seed)
    chosen = choose_terms(plain, FURTHER, seen, split, settings, seed)
    path = [plain, *chosen.values()]

    def score(fit: Fit, queries: np.ndarray) -> np.ndarray:
        return jss_of(fit.predict(split.test, queries), unseen, split.test)

    # The ceiling counts the draw of questions as noise, so a model that is held against it must not see them.
    fits, expected = {"equation_2": plain, "better": path[-1], "oracle": oracle}, expected_queries(n)
    scores = {name: score(fit, expected) for name, fit in fits.items()}
    scores["ceiling"] = ceilings(unseen_sums[..., split.test])
    rows = int(unseen.rows[0, split.test].sum())
    tables = {"better_mixture_scores": _scores(scores, rows)}
    if chosen:
        # Weights from the replicates that chose the terms would be biased away from zero.
        refit = train_jackknife(path[-1].model, unseen, split, settings, seed)
        steps = pairwise(score(fit, unseen.queries) for fit in path)
        tables["better_mixture_terms"] = pl.concat(
            estimate_of(values, term=name, quantity=quantity, rows=count)
            for name, (before, after) in zip(chosen, steps, strict=True)
            for quantity, values, count in [
                ("gain", after - before, rows),
                ("weight", FURTHER[name].weight_in(refit), int(unseen.rows[0, split.train].sum())),
            ]
        )
    return tables


def choose_terms(
    fit: Fit, terms: dict[str, Further], means: Means, split: Split, settings: FitSettings, seed: int
) -> dict[str, Fit]:
    """Forward selection on the validation cells: each chosen term, with the fit of all up to it.

    Short trials from the last fit rank the terms. The winner is then trained afresh, as Equation 2 was, so
    that it gains nothing from longer training.
    """
    brief, chosen = replace(settings, max_epochs=min(settings.max_epochs, _TRIAL_EPOCHS)), dict[str, Fit]()
    while len(chosen) < MAX_TERMS:
        trials = {
            name: train(further.added_to(fit.model), means, split, brief, seed, start=fit.parameters[0])
            for name, further in terms.items()
            if name not in chosen
        }
        winner = min(trials, key=lambda name: trials[name].validation[0])
        longer, loss = train(trials[winner].model, means, split, settings, seed), fit.validation[0]
        if loss - longer.validation[0] < max(_MIN_SHARE * loss, _MIN_BITS):
            break
        chosen[winner] = fit = longer
    return chosen


def expected_queries(n: int) -> np.ndarray:
    """[1, answer, cell]: the designs ask about any group that no index names; if there is none, about any."""
    free = ~Cells(n, np.arange(n**3)).one_hots.any(axis=0)
    asked = free | ~free.any(axis=0)
    return (asked / asked.sum(axis=0))[None]


def _scores(scores: dict[str, np.ndarray], rows: int) -> pl.DataFrame:
    gain, gap = scores["better"] - scores["equation_2"], scores["ceiling"] - scores["equation_2"]
    # A share of a gap that may be zero could be any number.
    is_clear = (gap > 0).all() and (estimate_of(gap)["low"] > 0).any()
    quantities = scores | {"gain": gain, "gap": gap, "closed": gain / (gap if is_clear else np.nan)}
    return pl.concat(estimate_of(values, quantity=name, rows=rows) for name, values in quantities.items())
