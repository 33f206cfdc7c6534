"""Mean logits at ℓ: the positional signal alone, and the three signals together."""

from collections.abc import Sequence

import polars as pl

from bindlib.analysis.logits import PAPER_PLACES, fixed_places
from bindlib.figures.chart import Chart, Panel, chart, named
from bindlib.figures.labels import joined, symbol
from bindlib.figures.maps import around_zero, heatmap
from bindlib.figures.stacks import Site
from bindlib.figures.subplots import Subplot, arranged, laid_out, lines
from bindlib.figures.theme import shades
from bindlib.store.results import Result

_LOGIT = "mean centred logit"
_SAMPLED = "This run samples the grid, so it has no cell in which i_L or i_R equals i_P, and may lack others."


def positional_logits(results: Sequence[Result]) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        subplots = [
            _profiles(joined("one line per i_P", name), Site(result), result.tables["logits_by_position"], "i_p")
            for name, result in named(group)
        ]
        return _legend(arranged(subplots, columns=1, notes=_notes(group)), "i_P")

    return chart(results, render)


def interplay(results: Sequence[Result]) -> Chart:
    """Each slice twice: as the paper's lines, and as a map, which stays legible with few replicates."""

    def subplots(name: str, site: Site) -> list[Subplot]:
        cells, profiles, maps = site.result.tables["logits_interplay"], [], []
        for varied in PAPER_PLACES:
            fixed = fixed_places(varied, site.n)
            table = cells.filter(**fixed).with_columns(varied=pl.lit(varied))
            title = joined(*(f"{symbol(index)} = {place}" for index, place in fixed.items()), name)
            profiles.append(_profiles(f"{symbol(varied)} varied; {title}", site, table, varied))
            maps.append(heatmap(title, site.labelled(table), "candidate", varied, site.n, around_zero(_LOGIT, cells)))
        return profiles + maps

    def render(group: Sequence[Result]) -> Panel:
        panel = arranged(
            [t for name, result in named(group) for t in subplots(name, Site(result))], notes=_notes(group)
        )
        if panel.plot:  # a cell has one row per replicate, and n wide bands would hide the lines
            panel.plot.update_traces(visible=False, selector={"fill": "toself"})
        return _legend(panel, "varied index")

    return chart(results, render)


def _profiles(title: str, site: Site, table: pl.DataFrame, index: str) -> Subplot:
    colours = dict(enumerate(shades(site.n)))
    return lines(title, site.labelled(table), "candidate", index, colours, _LOGIT)


def _legend(panel: Panel, title: str) -> Panel:
    return laid_out(panel, legend_title={"text": title, "side": "top"})


def _notes(group: Sequence[Result]) -> list[str]:
    return [_SAMPLED for result in group if result.design.contexts or result.design.pairs]
