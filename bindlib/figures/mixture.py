"""The plots of Figure 5, which the report and `fit_mixture` share."""

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.mixture_scores import VARIANTS
from bindlib.figures.theme import COLOURS, at, facets
from bindlib.figures.traces import add_bars, add_columns, add_line

METRICS = {
    "jss": ("JSS", "1 − JSD; higher is better"),
    "removed": ("Uniform's JSD removed", "share; higher is better"),
    "kl_forward": ("KL(measured ‖ predicted)", "bits; lower is better"),
    "kl_reverse": ("KL(predicted ‖ measured)", "bits; lower is better"),
}
_LOWEST_SHARE = -0.25
_FULL, _FITTED, _FIXED = "the mixture M", "a fitted variant", "nothing to fit"
_COLOURS = {_FULL: COLOURS["positional"], _FITTED: COLOURS["mixed"], _FIXED: COLOURS["no effect"]}
_KINDS = {"full": _FULL} | dict.fromkeys(("prevailing_view", "uniform", "hard_lexical", "hard_reflexive"), _FIXED)


def with_labels(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(label=pl.col("variant").replace(VARIANTS))


def scores_plot(scores: pl.DataFrame) -> go.Figure:
    table, titles = with_labels(scores), [title for title, _ in METRICS.values()]
    figure = facets(titles, columns=4, height=380, unlabelled=[1, 2, 3])
    for panel, (metric, (_, axis)) in enumerate(METRICS.items()):
        rows = table.filter(metric=metric)
        add_bars(figure, panel, rows, "label", [_KINDS.get(name, _FITTED) for name in rows["variant"]], _COLOURS)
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


def weights_plot(table: pl.DataFrame) -> go.Figure:
    n = len(table.filter(parameter="sigma"))
    titles = ["Lexical and reflexive weights", "Positional width", "Positional weight"]
    figure = facets(titles, height=280)
    add_line(figure, 0, table.filter(parameter="w_lex"), "index", "w_lex", COLOURS["lexical"])
    add_line(figure, 0, table.filter(parameter="w_ref"), "index", "w_ref", COLOURS["reflexive"])
    add_line(figure, 1, table.filter(parameter="sigma"), "index", "σ", COLOURS["positional"])
    style = {"marker_color": COLOURS["mixed"], "width": 0.3, "hoverinfo": "text", "showlegend": False}
    add_columns(figure, 2, table.filter(parameter="w_pos"), ["every i_P"], **style)
    axes = [("i_L or i_R", "weight (logits)"), ("i_P", "σ (groups)"), ("index", "w_pos")]
    for panel, (x, y) in enumerate(axes):
        figure.update_xaxes(title_text=x, dtick=1 + n // 11 if panel < 2 else None, **at(figure, panel))
        figure.update_yaxes(title_text=y, rangemode="tozero", **at(figure, panel))
    return figure
