"""Add terms to Equation 2 on one half of the replicates, and judge them on the other half's test cells."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.cell_means import Cells, estimate_of, fold_sums, jackknife_means, means_of, split_cells
from bindlib.analysis.further_terms import FURTHER, choose_terms
from bindlib.analysis.mixture import BOUNDS, equation_2, jss_of
from bindlib.analysis.mixture_model import LEXICAL, REFLEXIVE
from bindlib.analysis.mixture_training import Fit, train, train_jackknife
from bindlib.experiments.grid.ceilings import (
    MIN_FOR_CEILING,
    ceiling_notes,
    ceilings,
    obstacle_to_ceiling,
)
from bindlib.figures.chart import Panel, labelled
from bindlib.figures.theme import COLOURS, MAGENTA, TEAL, at, facets
from bindlib.figures.traces import add_bars, add_points, hover
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result, Tables
from bindlib.store.runs import Run
from bindlib.store.specs import FitSettings
from bindlib.study.experiment import Analysis, captioned

_HELPS, _UNSURE = "its gain is clearly above zero", "its gain may be zero"
_MODELS = {
    "equation_2": ("Equation 2", COLOURS["positional"]),
    "better": ("with the terms", TEAL),
    "oracle": ("oracle", COLOURS["mixed"]),
    "ceiling": ("ceiling", MAGENTA),
}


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
    tables = {"better_mixture_scores": _score_table(scores, rows)}
    if chosen:
        # Weights from the replicates that chose the terms would be biased away from zero.
        refit = train_jackknife(path[-1].model, unseen, split, settings, seed)
        trained = int(unseen.rows[0, split.train].sum())
        steps = pairwise(score(fit, unseen.queries) for fit in path)
        tables["better_mixture_terms"] = pl.concat(
            estimate_of(values, bounds, term=name, quantity=quantity, rows=count)
            for name, (before, after) in zip(chosen, steps, strict=True)
            for quantity, values, bounds, count in [
                ("gain", after - before, (), rows),
                ("weight", FURTHER[name].weight_in(refit), () if FURTHER[name].term else (0, 1), trained),
            ]
        )
    return tables


def expected_queries(n: int) -> np.ndarray:
    """[1, answer, cell]: the designs ask about any group that no index names; if there is none, about any."""
    free = ~Cells(n, np.arange(n**3)).one_hots.any(axis=0)
    asked = free | ~free.any(axis=0)
    return (asked / asked.sum(axis=0))[None]


def _score_table(scores: dict[str, np.ndarray], rows: int) -> pl.DataFrame:
    gain, gap = scores["better"] - scores["equation_2"], scores["ceiling"] - scores["equation_2"]
    # A share of a gap that may be zero could be any number.
    is_clear = (gap > 0).all() and (estimate_of(gap)["low"] > 0).any()
    quantities = scores | {"gain": gain, "gap": gap, "closed": gain / (gap if is_clear else np.nan)}
    return pl.concat(
        estimate_of(values, BOUNDS["jss"] if name in scores else (), quantity=name, rows=rows)
        for name, values in quantities.items()
    )


@captioned("A better mixture", [Analysis(tabulate, "fit", heavy=True)], category="Beyond the paper", rank=310)
@view_per_run
def better_mixture(result: Result) -> Panel:
    """Up to six terms of one weight each are added to Equation 2, one at a time, from a fixed list: the distances
    between the three indices, the ends and the middle of the list, and the original's own answer. They are fitted on
    the training cells and chosen on the validation cells of half of the replicates. Scores and gains come from the test
    cells of the other half, so they are lower than those of a fit to all replicates. Whiskers are 95% jackknife
    intervals over that half.

    “Score on unseen cells and replicates” compares Equation 2, with and without the terms, with the ceiling and with
    the oracle, which takes the mean logits of each i_P for its positional term. If any term was chosen, “Each term's
    gain” gives the JSS that it adds to those chosen before it, and “Its weight” is refitted on the unseen half. A
    term's name says what it raises, and when; a negative weight lowers it. The term for the original's own answer is a
    share of the probability: its gain is measured knowing each original's question, while the scores hide the
    questions, as the ceiling does.
    """
    if "better_mixture_scores" not in result.tables:
        return Panel(pl.DataFrame(), notes=result.tables["better_mixture_notes"]["note"].to_list())
    scores, terms = result.tables["better_mixture_scores"], result.tables.get("better_mixture_terms")
    title = "Score on unseen cells and replicates"
    if terms is None:
        figure = facets([title], height=300)
    else:
        figure = facets(["Each term's gain, in the order chosen", "Its weight", title], columns=2, unlabelled=[1])
        _add_terms(figure, terms)
    _add_scores(figure, 0 if terms is None else 2, scores.filter(pl.col("quantity").is_in(list(_MODELS))))
    data = scores if terms is None else pl.concat([scores, terms], how="diagonal")
    unseen = result.replicates // 2
    halves = f"Fitted and chosen on {result.replicates - unseen} replicates, scored on the other {unseen}."
    return Panel(labelled(result, data), figure, notes=[halves, *_findings(scores, terms), *ceiling_notes(unseen)])


def _add_scores(figure: go.Figure, panel: int, scores: pl.DataFrame) -> None:
    labels, colours = zip(*(_MODELS[name] for name in scores["quantity"]), strict=True)
    add_points(figure, panel, scores, labels, color=colours, size=11)
    figure.update_xaxes(title_text="causal model", **at(figure, panel))
    figure.update_yaxes(title_text="JSS", **at(figure, panel))


def _add_terms(figure: go.Figure, terms: pl.DataFrame) -> None:
    terms = terms.with_columns(label=pl.col("term").replace({name: term.label for name, term in FURTHER.items()}))
    gains = terms.filter(quantity="gain")
    kinds = [_HELPS if helps else _UNSURE for helps in gains["low"].fill_null(0) > 0]
    for panel, (quantity, title) in enumerate({"gain": "gain in JSS", "weight": "weight"}.items()):
        add_bars(
            figure,
            panel,
            terms.filter(quantity=quantity),
            "label",
            kinds,
            {_HELPS: TEAL, _UNSURE: COLOURS["no effect"]},
        )
        figure.update_xaxes(title_text=title, **at(figure, panel))


def _findings(scores: pl.DataFrame, terms: pl.DataFrame | None) -> list[str]:
    if terms is None:
        return ["No term improved on Equation 2 on the validation cells."]
    gain, closed = scores.filter(quantity="gain"), scores.filter(quantity="closed")
    found = [f"The terms change JSS by {hover(gain, count=None)[0]}."]
    if closed["value"].is_null().all():
        return [*found, "The gap to the ceiling is not clearly above zero, so no share of it is given."]
    return [
        *found,
        f"Share of the gap from Equation 2 to the ceiling that they close: {hover(closed, count=None)[0]}.",
    ]
