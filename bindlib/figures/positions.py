"""Effects at ℓ by position: where each mechanism wins, where the rest lands, and what agreement does."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bindlib.analysis.effects import BANDS, MECHANISMS, OTHER_INDICES
from bindlib.figures.chart import Chart, Panel, chart, named
from bindlib.figures.labels import AXES, joined, symbol, target_name
from bindlib.figures.stacks import Site, by_position, confusion, stack
from bindlib.figures.subplots import Subplot, arranged
from bindlib.store.results import Result

_ALL_BUT_TARGET = ("model", "task", "n")


def effects_by_position(results: Sequence[Result]) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        return arranged(_by_target(group, by_position))

    return chart(results, render, _ALL_BUT_TARGET)


def positional_confusion(results: Sequence[Result]) -> Chart:
    def render(group: Sequence[Result]) -> Panel:
        n = group[0].design.n_groups
        notes = [f"At n = {n} mixed is impossible, so only the diagonal can be filled."] if n <= 4 else []
        return arranged(_by_target(group, confusion), notes=notes)

    return chart(results, render, _ALL_BUT_TARGET)


def _by_target(group: Sequence[Result], subplot: Callable[[str, Site], Subplot]) -> list[Subplot]:
    runs = named(sorted(group, key=lambda result: result.design.t_entity), "t_entity {t_entity}")
    return [
        replace(
            subplot(name, Site(result)), heading=name.replace(f"t_entity {result.design.t_entity}", target_name(result))
        )
        for name, result in runs
    ]


def effects_by_other_indices(results: Sequence[Result]) -> Chart:
    def subplot(name: str, site: Site, index: str) -> Subplot:
        counts = site.counts("effects_by_other_index").filter(index=index)
        table = site.shares(["index", "position"], counts)
        return stack(joined(f"by {AXES[index]}", name), table, "position", AXES[index])

    def render(group: Sequence[Result]) -> Panel:
        return arranged([subplot(name, Site(result), i) for name, result in named(group) for i in OTHER_INDICES])

    return chart(results, render)


def agreement(results: Sequence[Result]) -> Chart:
    def subplot(name: str, site: Site, band: str) -> Subplot:
        table = site.shares(["agreeing", "i_p"], site.counts("effects_agreement").filter(agreeing=band), band)
        indices = " = ".join(symbol(MECHANISMS[mechanism]) for mechanism in BANDS[band])
        return stack(joined(indices, name), table, "i_p")

    def render(group: Sequence[Result]) -> Panel:
        sampled = any(result.design.contexts or result.design.pairs for result in group)
        notes = ["A sample of the grid leaves out the cells that agree: unset contexts and pairs."] if sampled else []
        return arranged([subplot(name, Site(result), b) for name, result in named(group) for b in BANDS], notes=notes)

    return chart(results, render)
