"""TargetRebind layer by layer, by default in the condition in which ℓ is found (§D.2)."""

from collections.abc import Sequence
from dataclasses import replace

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.localization import RETRIEVAL_RISE
from bindlib.figures.chart import CONDITION, Panel, labelled, named
from bindlib.figures.labels import joined
from bindlib.figures.stacks import Site, stack
from bindlib.figures.subplots import Subplot, arranged, lines, overlaid, with_levels
from bindlib.figures.theme import INK, MAGENTA, at
from bindlib.figures.traces import legend_entry
from bindlib.figures.views import view_per
from bindlib.store.results import Result
from bindlib.store.specs import COARSE_STEP, Design
from bindlib.study.analyses import EFFECTS
from bindlib.study.config import Config
from bindlib.study.experiment import Experiment, Settings, captioned
from bindlib.tasks.task import Task


def localization(config: Config) -> Settings:
    found = config.localization
    return {"tasks": [found.task], "t_entity": ["last"], **found.model_dump(exclude={"task"})}


def coarse_then_fine(plain: Design, entry: Settings, task: Task) -> list[Design]:
    return [plain if plain.layer_step else replace(plain, layer_step=COARSE_STEP, fine=True)]


@captioned("Effects by layer", [EFFECTS], paper="Figure 2 left", category="Set-up", rank=30, default=True)
@view_per(*CONDITION)
def layer_sweep(group: Sequence[Result]) -> Panel:
    """The state of the last token, or of the tokens that `offsets` lists in the settings, is taken from a
    counterfactual prompt and patched into the original, at one layer at a time. Each bar divides the patches by what
    the model then answered: the group at the counterfactual's position (positional), the group that holds its query
    (lexical), its answer (reflexive), the original's answer (no effect), or another group (mixed). Far before ℓ only
    every fourth layer is patched, unless `layer_step` is set.

    The panels “first group”, “middle group” and “last group” fix the positional index i_P, and “all i_P” pools every
    group. White bars are 95% intervals of the lowest band; hover gives the others.

    If the gate swept the layers, “where retrieval begins” gives its evidence for ℓ, from prompts of its own. There the
    counterfactual's answer is a word that the original lacks, so only a retrieved answer can raise its logit far. The
    line is the rise of that logit over the candidates' mean, from its lowest level so far. Retrieval begins where the
    rise comes to stay above 2, and from there on the orange band holds copies of the answer. The frame marks ℓ, which
    is the layer before, unless the config sets it or the model retrieves earlier on the localization task. Where the
    gate chose a longer ending, this panel is still of the last token alone.
    """
    return arranged([subplot for run in named(group) for subplot in _sweep(*run)], columns=2)


def _sweep(name: str, result: Result) -> list[Subplot]:
    site = Site(result, shift=None)
    by_index = site.shares(["i_p", "layer"])
    places = {"first": 0, "middle": site.n // 2, "last": site.n - 1}
    tables = {f"{word} group, i_P = {i_p}": by_index.filter(i_p=i_p) for word, i_p in places.items()}
    tables["all i_P"] = site.shares(["layer"])
    subplots = [stack(joined(title, name), table, "layer") for title, table in tables.items()]
    if result.verdict.rises:
        subplots.append(_evidence(name, result))
    layer = result.verdict.layer
    return subplots if layer is None else [_marked(subplot, layer) for subplot in subplots]


def _evidence(name: str, result: Result) -> Subplot:
    """From the gate's own sweep."""
    series, rises = "an absent answer", pl.DataFrame(result.verdict.rises)
    table = labelled(result, rises).with_columns(rises["n"], series=pl.lit(series))
    title = joined(f"where retrieval begins, at n = {rises['n'][0]}", name)
    subplot = lines(title, table, "layer", "series", {series: MAGENTA}, "rise of its logit")
    return with_levels(subplot, {RETRIEVAL_RISE: "retrieval"})


def _marked(subplot: Subplot, layer: int) -> Subplot:
    def render(figure: go.Figure, panel: int) -> None:
        top = max(1, *subplot.data["value"])
        figure.add_scatter(
            x=[layer - 0.5, layer - 0.5, layer + 0.5, layer + 0.5],
            y=[0, top, top, 0],
            mode="lines",
            line={"color": INK, "width": 3},
            hoverinfo="skip",
            **legend_entry(figure, f"ℓ = {layer}"),
            **at(figure, panel),
        )

    return overlaid(subplot, render)


EXPERIMENT = Experiment(
    "layer_sweep",
    settings={"contexts": None, "layer_step": None},
    variants=coarse_then_fine,
    inherits=localization,
    figures=[layer_sweep],
)
