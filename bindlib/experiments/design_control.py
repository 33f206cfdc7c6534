"""Whether the crossed design measures what the paper's paired sampling does."""

from collections.abc import Sequence
from dataclasses import replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.criteria import SHARE_MARGIN
from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.intervals import subtract
from bindlib.figures.chart import CONDITION, Panel, labelled, named
from bindlib.figures.maps import around_zero, heatmap
from bindlib.figures.stacks import EFFECT_COLOURS, Site, by_position, confusion, each_by_position, overall_difference
from bindlib.figures.subplots import Subplot, arranged, lines, overlaid
from bindlib.figures.theme import INK, at
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.store.specs import Design
from bindlib.study.analyses import EFFECTS, LOGITS
from bindlib.study.experiment import Experiment, Settings, captioned
from bindlib.tasks.task import Task

_GAP = "crossed − paired"
_EXCLUDES_ZERO = (pl.col("low") > 0) | (pl.col("high") < 0)


def both_samplings(plain: Design, entry: Settings, task: Task) -> list[Design]:
    return [plain, replace(plain, kind="paired", width=1, contexts=None, pairs=entry["pairs"])]


@captioned("Crossed and paired designs", [EFFECTS, LOGITS], category="Set-up", rank=50)
@view_per(*CONDITION)
def design_control(group: Sequence[Result]) -> Panel:
    """The crossed design patches every counterfactual into every original, so the two prompts of a pair share few
    clauses. The paper's paired design gives each original a counterfactual that differs from it in two swaps. Both are
    run at ℓ and compared on the rows whose four indices differ: “effects” by i_P, the “confusion” of positional and
    mixed answers, and “mean logits”.

    The panels “crossed − paired” give the differences, with 95% intervals, and “all i_P” pools the positions. A dot
    marks a cell whose interval excludes zero; about one cell in twenty gets one even if the designs agree. An interval
    that includes zero shows agreement only as far as it is narrow, so a note gives the largest difference that each
    leaves open.
    """
    crossed, paired = ([r for r in group if r.design.kind == kind] for kind in ("crossed", "paired"))
    if not (crossed and paired):
        subplots = each_by_position(named(group, "{design.kind}"))
        return arranged(subplots, notes=["A comparison needs a crossed run and a paired one."])
    sites = {"crossed": Site(crossed[0]), "paired": Site(paired[0])}
    overall = overall_difference(f"all i_P, {_GAP}", crossed[0], paired[0])
    notes = list(_reading(overall.data))
    if len(group) > 2:
        notes.append("Only the first run of each design is shown.")
    return arranged([*_effects(sites), *_confusions(sites), *_logits(sites), overall], notes=notes)


def _effects(sites: dict[str, Site]) -> list[Subplot]:
    subplots = [by_position(f"effects, {name}", site) for name, site in sites.items()]
    gap = _gap(subplots, sites["crossed"], "effect")
    return [*subplots, lines(f"effects, {_GAP}", gap, "i_p", "effect", EFFECT_COLOURS, "difference in share")]


def _confusions(sites: dict[str, Site]) -> list[Subplot]:
    subplots = [confusion(f"confusion, {name}", site) for name, site in sites.items()]
    return [*subplots, _gap_map(f"confusion, {_GAP}", subplots, sites["crossed"], "prediction", "share")]


def _logits(sites: dict[str, Site]) -> list[Subplot]:
    """Of distinct rows, so that a whole grid and a sample of it average over the same cells."""
    tables = {name: site.labelled(site.result.tables["logits_of_distinct_rows"]) for name, site in sites.items()}
    site, scale = sites["crossed"], around_zero("mean centred logit", *tables.values())
    subplots = [
        heatmap(f"mean logits, {name}", table, "candidate", "i_p", site.n, scale) for name, table in tables.items()
    ]
    return [*subplots, _gap_map(f"mean logits, {_GAP}", subplots, site, "candidate", "logits")]


def _gap(subplots: Sequence[Subplot], site: Site, column: str) -> pl.DataFrame:
    return labelled(site.result, subtract(subplots[0].data, subplots[1].data, ["i_p", column]))


def _gap_map(title: str, subplots: Sequence[Subplot], site: Site, x: str, unit: str) -> Subplot:
    """A dot marks an interval that excludes zero."""
    gap = _gap(subplots, site, x)
    subplot = heatmap(title, gap, x, "i_p", site.n, around_zero(f"difference in {unit}", gap))
    apart = gap.filter(_EXCLUDES_ZERO)

    def render(figure: go.Figure, panel: int) -> None:
        figure.add_scatter(
            x=apart[x].to_list(),
            y=apart["i_p"].to_list(),
            mode="markers",
            marker={"color": INK, "size": 5, "line": {"color": "white", "width": 1}},
            hoverinfo="skip",
            showlegend=False,
            **at(figure, panel),
        )

    return overlaid(subplot, render)


def _reading(overall: pl.DataFrame) -> list[str]:
    if overall.is_empty() or overall["low"].has_nulls():
        return []
    apart = overall.filter(_EXCLUDES_ZERO).select("effect", "value", "low", "high").rows()
    notes = [
        "Over all i_P, crossed minus paired is {1:+z.3f} [{2:+z.3f}, {3:+z.3f}] for {0}.".format(*row) for row in apart
    ]
    reach = pl.max_horizontal(-pl.col("low"), "high")
    bounds = dict(overall.filter(pl.col("effect").str.contains_any(list(MECHANISMS))).select("effect", reach).rows())
    listed = ", ".join(f"{bound:.3f} for {effect}" for effect, bound in bounds.items())
    notes.append(f"Over all i_P, this rules out a difference in share of more than {listed}.")
    if max(bounds.values()) > SHARE_MARGIN:
        notes.append(
            f"That leaves room for a difference of {SHARE_MARGIN}, which can decide a claim. "
            "To narrow the intervals, raise this experiment's replicates."
        )
    return notes


EXPERIMENT = Experiment(
    "design_control",
    settings={"width": None, "contexts": None, "pairs": 100},
    variants=both_samplings,
    inherits=lambda config: {"replicates": max(config.study.replicates, 20)},
    figures=[design_control],
)
