"""Equation 2 with further terms, on unseen cells and replicates, beside the oracle and the ceiling."""

from collections.abc import Sequence

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.further_terms import FURTHER
from bindlib.figures.chart import Chart, Panel, chart_each, labelled
from bindlib.figures.noise_ceiling import CEILING_COLOUR, ceiling_notes
from bindlib.figures.theme import COLOURS, TEAL, at, facets
from bindlib.figures.traces import add_bars, add_points, hover
from bindlib.store.results import Result

_MODELS = {
    "equation_2": ("Equation 2", COLOURS["positional"]),
    "better": ("with the terms", TEAL),
    "oracle": ("oracle", COLOURS["mixed"]),
    "ceiling": ("ceiling", CEILING_COLOUR),
}


def better_mixture(results: Sequence[Result]) -> Chart:
    return chart_each(results, _draw)


def _draw(result: Result) -> Panel:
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
    colours = [TEAL if helps else COLOURS["no effect"] for helps in gains["low"].fill_null(0) > 0]
    for panel, (quantity, title) in enumerate({"gain": "gain in JSS", "weight": "weight"}.items()):
        add_bars(figure, panel, terms.filter(quantity=quantity), "label", colours)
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
