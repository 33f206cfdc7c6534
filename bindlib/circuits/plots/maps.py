"""The heat maps of a scan: one for each layout of its pairs, and for heads one for each position too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import plotly.graph_objects as go
import polars as pl

from bindlib.circuits.cells import Position
from bindlib.circuits.plots.notes import TOP, estimates, exported, notes_of, ranked
from bindlib.figures.chart import Chart, Panel, Text, View
from bindlib.figures.maps import Scale, column_map, extent
from bindlib.figures.subplots import Subplot, arranged, bars, lines, overlaid
from bindlib.figures.theme import INK, at, plain
from bindlib.store.results import Tables

MAX_LAYOUTS = 50  # of a page
MAX_VIEWS = 200  # of a page, unless its first layout alone has more
_PARTS = ((".", "head"), (" at ", "position"), (" in layout ", "layout"))  # of a cell's name, after its layer


@dataclass(frozen=True)
class Map:
    """The part of a summary that one panel shows."""

    layout: int | None  # None pools all of several layouts
    position: Position  # if it shows heads at one of several positions
    table: pl.DataFrame
    tokens: Sequence[str | None]

    @property
    def size(self) -> str:
        count = self.table["pairs"].max()
        return "1 pair" if count == 1 else f"{count!s} pairs"


def chart(tables: Tables) -> Chart:
    maps, notes = maps_of(tables), notes_of(tables)
    layouts = list(dict.fromkeys(one.layout for one in maps))
    fitting = {one.layout for one in maps[:MAX_VIEWS]} - {one.layout for one in maps[MAX_VIEWS:]}
    shown = [layouts[0], *(layout for layout in layouts[1:MAX_LAYOUTS] if layout in fitting)]
    if len(shown) < len(layouts):
        notes.append(
            f"Of {tables['pairs']['layout'].n_unique():,} layouts, only those with the most pairs are drawn. The CSV "
            "holds them all, and in Python plot(layout=…) draws any."
        )
    maps = [one for one in maps if one.layout in shown]
    scale, views = scale_of(maps, tables), []
    for one in maps:
        selectors, labels = {}, {}
        if len(layouts) > 1:
            selectors["layout"] = "all" if one.layout is None else str(one.layout)
            words = "from the end" if one.layout is None else "".join(map(str, one.tokens))[:60]
            labels["layout"] = f"{selectors['layout']} ({one.size}): {words}"
        if one.position is not None:
            selectors["position"], labels["position"] = str(one.position), _label(one.tokens, one.position)
        panel = drawn([one], tables, scale)
        views.append(View(selectors, panel.plot, _top_cells(one, scale.title), [*notes, *panel.notes], labels=labels))
    return Chart(views, exported(tables, tables["summary"]))


def _top_cells(one: Map, measure: str) -> Text:
    """The largest first, of either sign."""
    table = one.table.drop_nulls("value").sort(pl.col("value").abs(), descending=True, maintain_order=True).head(TOP)
    columns: dict[str, Any] = {"Layer": table["layer"]}
    if table["head"].is_not_null().any():
        columns["Head"] = table["head"]
    columns["Position"] = ["all" if place is None else _label(one.tokens, place) for place in table["position"]]
    columns[f"{measure[0].upper()}{measure[1:]} [95% interval]"] = estimates(table)
    if "exact" in table.columns:
        columns["Exact share, where checked"] = estimates(table, "exact", "exact_low", "exact_high")
    return ranked(columns | {"Pairs": table["pairs"]})


def maps_of(tables: Tables) -> list[Map]:
    """The layouts with the most pairs come first."""
    summary, tokens = tables["summary"], dict(tables["layouts"].iter_rows())
    if not summary["pairs"].sum() and "change" in summary.columns:  # no counterfactual gives a gap to restore
        summary = summary.with_columns(value="change", low="change_low", high="change_high")
        counts = tables["pairs"]["layout"].value_counts(name="pairs").cast({"pairs": pl.Int64})
        summary = summary.drop("pairs").join(counts, on="layout", how="left", maintain_order="left")
        summary = summary.with_columns(pl.col("pairs").fill_null(len(tables["pairs"])))
    is_split = summary["head"].is_not_null().any() and summary["position"].n_unique() > 1
    summary = summary.sort(-pl.col("pairs").max().over("layout"), "layout", maintain_order=True)
    return [
        Map(table["layout"][0], table["position"][0] if is_split else None, table, tokens[table["layout"][0]])
        for table in summary.partition_by(["layout", "position"] if is_split else "layout", maintain_order=True)
    ]


def checks_of(tables: Tables) -> pl.DataFrame:
    """The cells of an attribution that were patched exactly, the largest estimate first."""
    checked = tables["summary"].drop_nulls("exact").sort(pl.col("value").abs(), descending=True, maintain_order=True)
    renamed = {"estimate": "value", "estimate_low": "low", "estimate_high": "high"}
    return checked.select("layer", "position", "head", "pairs", "layout", "exact", "exact_low", "exact_high", **renamed)


def scale_of(maps: Sequence[Map], tables: Tables) -> Scale:
    """Only the first layout may stretch it past 1, since a few pairs with a small gap can have any share."""
    first = extent(*(one.table for one in maps if one.layout == maps[0].layout))
    reach = max(first, min(1, extent(*(one.table for one in maps))))
    metric, lead = tables["about"]["metric"][0], "estimated " if "method" in tables["about"].columns else ""
    is_share = tables["summary"]["pairs"].sum() or "change" not in tables["summary"].columns
    return Scale(lead + (f"share of the {metric} restored" if is_share else f"change of the {metric}"), -reach, reach)


def drawn(maps: Sequence[Map], tables: Tables, scale: Scale) -> Panel:
    subplots = []
    for one in maps:
        title = one.size
        if len(tables["layouts"]) > 1:
            title = f"all layouts: {title}" if one.layout is None else f"layout {one.layout}: {title}"
        subplots.append(_subplot(title, one, tables["about"]["site"][0], scale))
    if "method" in tables["about"].columns and len(checks := checks_of(tables)):
        subplots.append(_side_by_side(checks, scale.title.removeprefix("estimated ")))
    return arranged(subplots, columns=2)


def _subplot(title: str, one: Map, site: str, scale: Scale) -> Subplot:
    table = one.table.with_columns(rows="pairs", site=pl.lit(site))
    by_head = table["head"].is_not_null().any()
    if not by_head and table["position"].n_unique() == 1:
        place = table["position"][0]
        title = title if place is None else f"{title}, at {_label(one.tokens, place)}"
        return lines(title, table, "layer", "site", {site: INK}, scale.title)
    if (reach := table["value"].abs().fill_null(0).to_numpy().max()) > scale.high:
        title = f"{title}; past the colour scale, up to ±{reach:.3g}"
    if by_head:
        return column_map(title, table, "head", "layer", scale)
    if table.schema["position"] == pl.String:  # marks and indices, each a column
        table = table.with_columns(pl.Series("position", list(map(plain, table["position"]))))
        subplot, names = column_map(title, table, "position", "layer", scale), table["position"].unique().to_list()
        return overlaid(
            subplot, lambda figure, panel: figure.update_xaxes(type="category", tickvals=names, **at(figure, panel))
        )

    def name_tokens(figure: go.Figure, panel: int) -> None:
        places = table["position"].unique().sort().to_list()
        places = places[:: -(-len(places) // 40)]
        names = [plain(_label(one.tokens, place)) for place in places]
        figure.update_xaxes(tickvals=places, ticktext=names, **at(figure, panel))

    whose = "its token if all originals share it" if one.layout is None else "the first original's token"
    subplot = overlaid(column_map(title, table, "position", "layer", scale), name_tokens)
    return replace(subplot, axes=(f"position, with {whose}", "layer"))


def _side_by_side(checks: pl.DataFrame, measure: str) -> Subplot:
    names = [
        f"{row['layer']}"
        + "".join(
            f"{lead}{row[key]}"
            for lead, key in _PARTS
            if row[key] is not None and (key == "head" or checks[key].n_unique() > 1)
        )
        for row in checks.iter_rows(named=True)
    ]
    both = (
        checks.select(
            cell=pl.Series(names), series=pl.lit(name), value=name, low=f"{name}_low", high=f"{name}_high", rows="pairs"
        )
        for name in ("estimate", "exact")
    )
    return bars("The largest cells, patched exactly", pl.concat(both), "cell", "series", measure)


def _label(tokens: Sequence[str | None], place: int | str) -> str:
    if isinstance(place, str):
        return place
    token = tokens[place] if -len(tokens) <= place < len(tokens) else None
    return f"({place})" if token is None else f"{token.strip() or repr(token)} ({place})"
