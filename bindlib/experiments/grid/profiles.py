"""Mean logits at ℓ: the positional signal alone, and the three signals together."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bindlib.analysis.logits import PAPER_PLACES, fixed_places
from bindlib.figures.chart import CONDITION, Panel, named
from bindlib.figures.labels import joined, symbol
from bindlib.figures.maps import around_zero, heatmap
from bindlib.figures.stacks import Site
from bindlib.figures.subplots import Subplot, arranged, laid_out, lines
from bindlib.figures.theme import shades
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.study.analyses import LOGITS
from bindlib.study.experiment import captioned

_LOGIT = "mean centred logit"
_SAMPLED = "This run samples the grid, so it has no cell in which i_L or i_R equals i_P, and may lack others."


@captioned("Logits by position", [LOGITS], paper="Figure 13", category="Effects", rank=90, default=True)
@view_per(*CONDITION)
def positional_logits(group: Sequence[Result]) -> Panel:
    """There is “one line per i_P”, the positional index. It is the mean logit of every group's target under the patch
    at ℓ, inside its 95% band. The mean is over all cells of the grid, so the lexical and reflexive peaks are spread
    evenly and the positional signal remains.

    A patch's logits are centred on their mean over the candidates, which does not change their probabilities. A tall,
    narrow peak is a sharp positional signal, and a low, wide one is diffuse.
    """
    subplots = [
        _profiles(joined("one line per i_P", name), Site(result), result.tables["logits_by_position"], "i_p")
        for name, result in named(group)
    ]
    return _legend(arranged(subplots, columns=1, notes=_notes(group)), "i_P")


@captioned("Interplay", [LOGITS], paper="Figures 3 right, 24–26", category="Effects", rank=100, default=True)
@view_per(*CONDITION)
def interplay(group: Sequence[Result]) -> Panel:
    """Two of the indices i_P, i_L and i_R are held fixed, at the paper's places scaled to this n, while the third runs
    over all groups. The panels “lines” draw the mean logits for each value of the varied index. The panels “map” show
    the same numbers, and there fixed indices are columns and the varied one is the diagonal.

    Watch how a peak grows or shrinks as it nears another. Logits are centred on each patch's mean over the candidates.
    A line rests on one patch per replicate, so check the intervals on hover before reading much into it.
    """
    # Each slice is drawn twice: as the paper's lines, and as a map, which stays legible with few replicates.

    def subplots(name: str, site: Site) -> list[Subplot]:
        cells, profiles, maps = site.result.tables["logits_interplay"], [], []
        for varied in PAPER_PLACES:
            fixed = fixed_places(varied, site.n)
            table = cells.filter(**fixed).with_columns(varied=pl.lit(varied))
            title = joined(*(f"{symbol(index)} = {place}" for index, place in fixed.items()), name)
            profile = _profiles(f"{symbol(varied)} varied; {title}", site, table, varied)
            colours = heatmap(title, site.labelled(table), "candidate", varied, site.n, around_zero(_LOGIT, cells))
            profiles.append(replace(profile, heading=f"lines: {profile.title}"))
            maps.append(replace(colours, heading=f"map: {profile.title}"))
        return profiles + maps

    panel = arranged([t for name, result in named(group) for t in subplots(name, Site(result))], notes=_notes(group))
    if panel.plot:  # a cell has one row per replicate, and n wide bands would hide the lines
        panel.plot.update_traces(visible=False, selector={"fill": "toself"})
    return _legend(panel, "varied index")


def _profiles(title: str, site: Site, table: pl.DataFrame, index: str) -> Subplot:
    colours = dict(enumerate(shades(site.n)))
    return lines(title, site.labelled(table), "candidate", index, colours, _LOGIT)


def _legend(panel: Panel, title: str) -> Panel:
    return laid_out(panel, legend_title={"text": title, "side": "top"})


def _notes(group: Sequence[Result]) -> list[str]:
    return [_SAMPLED for result in group if result.design.contexts or result.design.pairs]
