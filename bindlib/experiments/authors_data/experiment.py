"""The authors' own data: Figure 5 refitted, the mixture's weights against n, and further terms."""

from collections.abc import Sequence
from itertools import chain, cycle

import numpy as np
import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.further_terms import FURTHER
from bindlib.analysis.mixture_scores import VARIANTS
from bindlib.experiments.authors_data.files import SITE, TARGETS, fetch_cells, source_at
from bindlib.experiments.authors_data.fits import BETTER, METRICS, WEIGHTS, fit_cells, summarize_weights
from bindlib.figures.chart import Chart, Text, View, named, notes_on
from bindlib.figures.theme import COLOURS, INK, MAGENTA, SLATE, TEAL, at, facets, plain
from bindlib.figures.traces import legend_entry
from bindlib.store.results import Result, Tables
from bindlib.store.setups import spelled
from bindlib.study.analyses import MIXTURE
from bindlib.study.config import Config
from bindlib.study.experiment import Experiment, Step, captioned

_GEMMA = "gemma-2-2b-it (the authors')"
_HEADINGS = ("JSS", "KL(measured ‖ predicted)", "KL(predicted ‖ measured)")
_TITLES = ("w_pos", "w_lex, mean", "w_ref, mean", "σ at the first i_P", "σ in the middle", "σ at the last i_P")
_OTHERS = (MAGENTA, TEAL, COLOURS["reflexive"], COLOURS["positional"], COLOURS["lexical"], SLATE)


def steps(config: Config) -> list[Step]:
    cells = Step("authors_cells", fetch_cells, [source_at(config.authors_data or SITE)])
    return [Step(f"authors_fits_t{t}", fit_cells, [t, config.fit, config.seed], [cells], heavy=True) for t in TARGETS]


@captioned(
    "The authors' data",
    steps=steps,
    in_everything=lambda config: bool(config.authors_data),  # `everything` must work offline.
    beside={"grid": [MIXTURE]},
    paper="Figure 5, Table 3",
    category="Mixture",
    rank=180,
)
def authors_data(own: Sequence[Result], fits: Sequence[Tables]) -> Chart:
    """The paper's authors published the mean distribution of every cell (i_P, i_L, i_R) for gemma-2-2b-it. Here
    bindlib's own code fits them, which checks that code against the paper without running a model. The files do not
    name their task; their three targets and their match with Figure 5 point to music. They hold no single rows, so
    nothing here has an interval, and the oracle, which needs logits, cannot be fitted.

    The view “Figure 5” gives each row of Figure 5 beside the paper's value, with Table 3's KL divergences. The paper's
    two rows of a single lexical or reflexive term lie below uniform, which no fit does: compare them with the one-hots
    that are not fitted. KL(measured ‖ predicted) of such a one-hot is set by fit.kl_floor.

    The view “weights against n” draws Equation 2's parameters: “w_pos”, the means of “w_lex” and “w_ref” over their
    indices, and “σ” at three places. A σ of 0.05 is at its floor. The study's own models stand beside gemma once
    mixture_weights is built, first targets with the first and last with the last; their numbers are in that figure's
    CSV. The view “further terms” adds better_mixture's terms, which are chosen on the validation cells and scored on
    the test cells.
    """
    # `own` are the study's grids whose mixtures have been fitted.
    table = pl.concat(tables["fits"] for tables in fits if tables)
    settings = next(tables["settings"] for tables in fits if tables).row(0, named=True)
    notes = [f"The positional term is the {settings['positional']}."]
    if settings["positional"] != "bump":
        notes.append("The paper's fits use the bump: set fit.positional to bump to compare digits.")
    fitted = [result for result in own if len(result.tables.get("mixture_weights", ()))]
    views, fit = [], spelled({"fit": settings})
    for (t_entity,), rows in table.sort("t_entity", maintain_order=True).group_by("t_entity", maintain_order=True):
        largest, beside = rows.filter(n=pl.max("n")), [result for result in fitted if _target(result) == t_entity]
        shown = {
            f"Figure 5, n = {largest['n'][0]}": (_scores(largest), _score_table(largest), notes),
            "weights against n": (_weights(rows, beside), None, [*notes, *notes_on(beside)]),
            "further terms": (None, _terms(largest), notes),
        }
        views += [
            View({"view": name, "t_entity": str(t_entity)}, *parts, settings=[fit]) for name, parts in shown.items()
        ]
    return Chart(views, table)


def _target(result: Result) -> int:
    """The authors' target that is most like this one: the first, the last, or that between."""
    t_entity = result.design.t_entity
    return 1 if t_entity == 1 else 3 if t_entity == result.n_roles else 2


def _scores(table: pl.DataFrame) -> go.Figure:
    rows = table.filter(pl.col("variant").is_in(list(VARIANTS)), metric="jss")
    labels, figure = [VARIANTS[variant] for variant in rows["variant"]], facets([""], height=380)
    figure.add_bar(x=rows["value"].to_list(), y=labels, orientation="h", name="refitted", marker_color=COLOURS["mixed"])
    marker = {"color": INK, "symbol": "diamond", "size": 9}
    figure.add_scatter(x=rows["paper"].to_list(), y=labels, mode="markers", name="in the paper", marker=marker)
    figure.update_traces(hovertemplate="%{y}: %{x:.3f}")
    figure.update_xaxes(title_text="JSS on the test cells", range=[0, 1], showgrid=True)
    return figure.update_yaxes(autorange="reversed", showgrid=False)


def _score_table(table: pl.DataFrame) -> Text:
    def cells(variant: str, metric: str) -> list[str]:
        value, paper = table.filter(variant=variant, metric=metric).select("value", "paper").row(0)
        return ["needs logits" if value is None else f"{value:.3f}", "–" if paper is None else f"{paper:.2f}"]

    header = ["Causal model", *(text for heading in _HEADINGS for text in (heading, "paper"))]
    rows = [[label, *(text for metric in METRICS for text in cells(name, metric))] for name, label in VARIANTS.items()]
    return Text(header, rows)


def _weights(table: pl.DataFrame, own: Sequence[Result]) -> go.Figure:
    series = {_GEMMA: table.filter(variant="full").select("n", "metric", "value").rows()}
    for name, result in named(own, "{n}|{model}, {task}, t_entity {t_entity}"):
        by_name = result.tables["mixture_weights"].group_by("parameter").agg("value").rows()
        summary = summarize_weights({parameter: np.array(values) for parameter, values in by_name})
        series.setdefault(name.partition("|")[2], []).extend(
            (result.design.n_groups, *item) for item in summary.items()
        )
    figure = facets(_TITLES)
    for panel, weight in enumerate(WEIGHTS):
        for colour, (name, points) in zip(chain([INK], cycle(_OTHERS)), series.items(), strict=False):
            sizes, values = zip(*sorted((n, value) for n, metric, value in points if metric == weight), strict=True)
            style = {"mode": "lines+markers", "line_color": colour, "hovertemplate": "n = %{x}: %{y:.2f}"}
            figure.add_scatter(x=sizes, y=values, **style, **legend_entry(figure, plain(name)), **at(figure, panel))
        figure.update_yaxes(
            title_text="σ (groups)" if "sigma" in weight else "w_pos" if weight == "w_pos" else "weight",
            rangemode="tozero",
            **at(figure, panel),
        )
    return figure.update_xaxes(title_text="groups n")


def _terms(table: pl.DataFrame) -> Text:
    before, after = (table.filter(variant=variant, metric="jss")["value"].item() for variant in ("full", BETTER))
    gains = table.filter(metric="gain").select("variant", "value").rows()
    steps = [[f"+ {FURTHER[term].label}", f"{gain:+z.4f}"] for term, gain in gains]
    header = [f"Model, at n = {table['n'][0]}", "JSS on the test cells"]
    return Text(header, [["Equation 2", f"{before:.4f}"], *steps, ["with the terms", f"{after:.4f}"]])


EXPERIMENT = Experiment("authors_data", settings={}, variants=lambda *_: [], figures=[authors_data])
