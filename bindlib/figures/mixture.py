"""Figure 5: how well each causal model predicts the grid, and what the mixture learned."""

from collections.abc import Sequence

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.intervals import MIN_REPLICATES
from bindlib.analysis.mixture_scores import VARIANTS
from bindlib.figures.chart import Chart, Panel, Text, chart_each, labelled
from bindlib.figures.theme import COLOURS, at, facets
from bindlib.figures.traces import add_bars, add_columns, add_line, hover
from bindlib.store.results import Result

_METRICS = {
    "jss": ("JSS", "1 − JSD; higher is better"),
    "removed": ("Uniform's JSD removed", "share; higher is better"),
    "kl_forward": ("KL(measured ‖ predicted)", "bits; lower is better"),
    "kl_reverse": ("KL(predicted ‖ measured)", "bits; lower is better"),
}
_LOWEST_SHARE = -0.25
_BAR_COLOURS = {"full": COLOURS["positional"]} | dict.fromkeys(
    ("prevailing_view", "uniform", "hard_lexical", "hard_reflexive"), COLOURS["no effect"]
)


def mixture_scores(results: Sequence[Result]) -> Chart:
    return chart_each(results, _scores)


def mixture_weights(results: Sequence[Result]) -> Chart:
    return chart_each(results, _weights)


def _scores(result: Result) -> Panel:
    table = _with_labels(result.tables["mixture_scores"])
    if table.is_empty():
        return Panel(labelled(result, table), notes=_notes(result))
    columns = [hover(table.filter(metric=metric), count=None) for metric in _METRICS]
    header = ["Causal model", *(title for title, _ in _METRICS.values())]
    text = Text(header, list(zip(VARIANTS.values(), *columns, strict=True)))
    return Panel(labelled(result, table), scores_plot(table), text, _notes(result))


def _with_labels(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(label=pl.col("variant").replace(VARIANTS))


def scores_plot(scores: pl.DataFrame) -> go.Figure:
    table, titles = _with_labels(scores), [title for title, _ in _METRICS.values()]
    figure = facets(titles, columns=4, height=380, unlabelled=[1, 2, 3])
    for panel, (metric, (_, axis)) in enumerate(_METRICS.items()):
        rows = table.filter(metric=metric)
        add_bars(figure, panel, rows, "label", [_BAR_COLOURS.get(name, COLOURS["mixed"]) for name in rows["variant"]])
        figure.update_xaxes(title_text=axis, **at(figure, panel))
    figure.update_xaxes(range=[0, 1], **at(figure, 0))
    _cut_short(figure, 1, table.filter(metric="removed"))
    return figure


def _cut_short(figure: go.Figure, panel: int, table: pl.DataFrame) -> None:
    """A hard one-hot can be many times worse than uniform. Its bar is cut, and labelled with its value."""
    figure.update_xaxes(range=[_LOWEST_SHARE, 1], **at(figure, panel))
    for label, value in table.filter(pl.col("value") < _LOWEST_SHARE).select("label", "value").rows():
        text = f" ◂ {value:.2f}".replace("-", "−")
        figure.add_annotation(x=0, y=label, text=text, xanchor="left", **at(figure, panel))


def _weights(result: Result) -> Panel:
    table = result.tables["mixture_weights"]
    return Panel(labelled(result, table), weights_plot(table) if len(table) else None, notes=_notes(result))


def weights_plot(table: pl.DataFrame) -> go.Figure:
    n = len(table.filter(parameter="sigma"))
    titles = ["Lexical and reflexive weights", "Positional width", "Positional weight"]
    figure = facets(titles, height=280)
    add_line(figure, 0, table.filter(parameter="w_lex"), "index", "w_lex", COLOURS["lexical"])
    add_line(figure, 0, table.filter(parameter="w_ref"), "index", "w_ref", COLOURS["reflexive"])
    add_line(figure, 1, table.filter(parameter="sigma"), "index", "σ", COLOURS["positional"])
    style = {"marker_color": COLOURS["positional"], "width": 0.3, "hoverinfo": "text", "showlegend": False}
    add_columns(figure, 2, table.filter(parameter="w_pos"), ["every i_P"], **style)
    axes = [("i_L or i_R", "weight (logits)"), ("i_P", "σ (groups)"), ("index", "w_pos")]
    for panel, (x, y) in enumerate(axes):
        figure.update_xaxes(title_text=x, dtick=1 + n // 11 if panel < 2 else None, **at(figure, panel))
        figure.update_yaxes(title_text=y, rangemode="tozero", **at(figure, panel))
    return figure


def _notes(result: Result) -> list[str]:
    if notes := result.tables["mixture_notes"]["note"].to_list():
        return notes
    cells, whole = result.tables["mixture_cells"], result.design.n_groups**3
    tested = len(cells.filter(split="test"))
    notes.append(f"{len(cells):,} of the grid's {whole:,} cells hold data; {tested:,} of them are test cells.")
    if result.replicates < MIN_REPLICATES:
        notes.append(f"Intervals need {MIN_REPLICATES} replicates; this run has {result.replicates}.")
    return notes
