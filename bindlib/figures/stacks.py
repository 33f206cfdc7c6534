"""The subplots that figures of effects share: stacked shares, confusion maps and clean accuracy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.criteria import middle_beyond_chance, middle_groups
from bindlib.analysis.effects import (
    ABSENT,
    LEXICAL_OR_REFLEXIVE,
    MIXED,
    NO_EFFECT,
    possible_effects,
    shares,
    tokens_name,
)
from bindlib.analysis.intervals import subtract
from bindlib.figures.chart import labelled
from bindlib.figures.labels import AXES
from bindlib.figures.layout import suffix
from bindlib.figures.maps import heatmap
from bindlib.figures.subplots import Subplot, points
from bindlib.figures.theme import COLOURS, MAGENTA, SLATE, at, plain, whole_ticks
from bindlib.figures.traces import error_bars, hover
from bindlib.store.results import Result

Runs = Sequence[tuple[str, Result]]  # as `named` gives them
_TOP = 1.13  # of a stack's axis, which leaves room to name the middle
_INTERVAL = "95% interval"

# In stacking order.
EFFECT_COLOURS = {
    "positional": COLOURS["positional"],
    "positional or lexical": "#16787f",
    "positional or reflexive": "#6b4c9a",
    "lexical": COLOURS["lexical"],
    "lexical or reflexive": "#b5a335",
    "reflexive": COLOURS["reflexive"],
    ABSENT: MAGENTA,
    MIXED: COLOURS[MIXED],
    NO_EFFECT: COLOURS[NO_EFFECT],
}


@dataclass(frozen=True)
class Site:
    """A result's rows of one condition, patched `shift` layers after ℓ; at every layer if that is None."""

    result: Result
    condition: str = "plain"
    shift: int | None = 0

    @property
    def n(self) -> int:
        return self.result.design.n_groups

    @property
    def layer(self) -> int | None:
        found = self.result.verdict.layer
        return None if found is None or self.shift is None else found + self.shift

    @property
    def layer_name(self) -> str:
        return f"ℓ{self.shift:+d} = {self.layer}" if self.shift else f"ℓ = {self.layer}"

    def counts(self, table: str = "effects_by_position") -> pl.DataFrame:
        counts = self.result.tables[table].filter(condition=self.condition)
        return counts if self.shift is None else counts.filter(layer=self.layer)

    def shares(
        self, by: Sequence[str] = (), counts: pl.DataFrame | None = None, agreeing: str | None = None
    ) -> pl.DataFrame:
        """Of every possible effect. `chance` is set where none can be mixed, so that every guess counts."""
        effects = possible_effects(self.n, self.condition, agreeing)
        table = shares(self.counts() if counts is None else counts, effects, by)
        chance = None if MIXED in effects else 1 / len(effects)
        return self.labelled(table.with_columns(chance=pl.lit(chance, pl.Float64)))

    def confusion(self) -> pl.DataFrame:
        counts = self.counts("effects_confusion")
        return self.labelled(shares(counts, range(self.n), ["i_p"], of="prediction"))

    def labelled(self, table: pl.DataFrame) -> pl.DataFrame:
        site = {"design": self.result.design.kind, "condition": self.condition, "layer": self.layer}
        columns = [pl.lit(value).alias(name) for name, value in site.items() if value is not None]
        return labelled(self.result, table.select(*columns, pl.all()))


def stack(title: str, table: pl.DataFrame, x: str, x_title: str | None = None) -> Subplot:
    """Effects stacked over a column of indices or of names."""
    is_named = table.schema[x] == pl.String

    def render(figure: go.Figure, panel: int) -> None:
        place = at(figure, panel)
        places = pl.Series([plain(name) for name in table[x]]) if is_named else table[x]
        for trace in _stack_traces(table.with_columns(x=places)):
            trace.showlegend = bool(trace.name) and all(other.name != trace.name for other in figure.data)
            figure.add_trace(trace, **place)
        figure.update_xaxes({"type": "category"} if is_named else whole_ticks(table[x]), **place)
        figure.update_yaxes(range=[0, _TOP], **place)
        if x == "i_p":
            _shade_middle(figure, panel, table["n"][0])

    notes = [
        f"At n = {n} some index points at every group, so mixed is impossible; the dotted line is chance."
        for n in table.drop_nulls("chance")["n"].unique().sort()
    ]
    if len(table.filter(n=3, effect=LEXICAL_OR_REFLEXIVE)):
        notes.append("At n = 3 four indices cannot differ, so i_L equals i_R and the two form one band.")
    return Subplot(title, table, (x_title or AXES.get(x, x), "share of patches"), render, notes)


def _shade_middle(figure: go.Figure, panel: int, n: int) -> None:
    """Behind the bars, and rising above them with its name."""
    groups, place = middle_groups(n), {"xref": f"x{suffix(panel)}", "yref": f"y{suffix(panel)}"}
    ends = {"x0": groups[0] - 0.5, "x1": groups[-1] + 0.5, "y0": 0, "y1": _TOP}
    figure.add_shape(type="rect", fillcolor="#e3e7ec", line_width=0, layer="below", **ends, **place)
    figure.add_annotation(text="middle", x=(n - 1) / 2, y=(1 + _TOP) / 2, font_color=SLATE, **place)


def _stack_traces(table: pl.DataFrame) -> Iterator[go.Bar | go.Scatter]:
    """Only the lowest band starts at zero, so only its intervals can be drawn; the others' are on hover."""

    def xy(rows: pl.DataFrame, y: str = "value") -> dict[str, list]:
        return {"x": rows["x"].to_list(), "y": rows[y].to_list()}

    bands = {effect: table.filter(effect=effect) for effect in EFFECT_COLOURS if effect in table["effect"]}
    for effect, band in bands.items():
        yield go.Bar(
            **xy(band),
            name=effect,
            legendgroup=effect,
            marker={"color": EFFECT_COLOURS[effect], "line_width": 0},
            hovertext=hover(band),
            hoverinfo="x+text+name",
            legendrank=list(EFFECT_COLOURS).index(effect),
        )
    effect, lowest = next(iter(bands.items()))
    bars = error_bars(lowest) | {"color": "white"}
    # The whiskers are hidden with their band. A page also hides them with the entry of the legend that `meta` names.
    yield go.Scatter(**xy(lowest), mode="none", error_y=bars, hoverinfo="skip", legendgroup=effect, meta=_INTERVAL)
    key = {
        "symbol": "square-cross",
        "size": 13,
        "color": EFFECT_COLOURS[effect],
        "line": {"color": "white", "width": 1},
    }
    yield go.Scatter(x=[None], y=[None], mode="markers", marker=key, name=_INTERVAL, legendgroup=_INTERVAL)
    if len(guessed := lowest.drop_nulls("chance")):
        yield go.Scatter(
            **xy(guessed, "chance"), name="chance", legendgroup="chance", line={"color": "#e8305a", "dash": "dot"}
        )


def by_position(title: str, site: Site) -> Subplot:
    subplot, n_layers = stack(title, site.shares(["i_p"]), "i_p"), site.result.verdict.localized.n_layers
    if site.layer is not None and site.layer >= n_layers:
        return replace(subplot, notes=[f"{site.result.model} has {n_layers} layers, so no layer {site.layer_name}."])
    return subplot


def each_by_position(runs: Runs) -> list[Subplot]:
    return [by_position(name, Site(result)) for name, result in runs]


def by_run(title: str, runs: Runs, x_title: str) -> Subplot:
    """One bar per run, over all i_P."""
    table = pl.concat(Site(result).shares().with_columns(run=pl.lit(name)) for name, result in runs)
    return stack(title, table, "run", x_title)


def confusion(title: str, site: Site) -> Subplot:
    return heatmap(title, site.confusion(), "prediction", "i_p", site.n)


def accuracy(runs: Runs, x_title: str, title: str = "clean accuracy") -> Subplot:
    """How often the originals are answered rightly, with no patch and no cut."""
    tables = (
        labelled(result, shares(result.tables["effects_accuracy"], [True], of="correct"))
        .drop("correct")
        .with_columns(run=pl.lit(name))
        for name, result in runs
    )
    return points(title, pl.concat(tables), "run", (x_title, "share of originals right"))


def middle_share(runs: Runs, x_title: str, title: str = "the middle") -> Subplot:
    """What the claims about n compare."""
    tables = (
        labelled(result, pl.DataFrame(middle_beyond_chance(result).columns())).with_columns(run=pl.lit(name))
        for name, result in runs
    )
    return points(title, pl.concat(tables), "run", (x_title, "positional share beyond chance"), signed=True)


def overall_difference(title: str, first: Result, second: Result) -> Subplot:
    """The first run's shares over all i_P less the second's."""
    order = pl.col("effect").cast(pl.Enum(list(EFFECT_COLOURS)))
    table = subtract(Site(first).shares(), Site(second).shares(), ["effect"]).sort(order)
    return points(title, labelled(first, table), "effect", ("effect", "difference in share"), signed=True)


def last_token_notes(result: Result) -> list[str]:
    """For a figure that patches the last token alone, whichever tokens its condition has."""
    if result.verdict.offsets == [-1]:
        return []
    usual = tokens_name(result.verdict.offsets)
    return [f"This figure patches the last token alone, though the condition's grid patches {usual}."]
