"""Figure 19: where the entity tokens hold each mechanism's signal."""

from collections.abc import Sequence
from dataclasses import replace

from bindlib.figures.chart import Chart, Panel, chart, labelled
from bindlib.figures.labels import target_name
from bindlib.figures.maps import Scale, column_map
from bindlib.figures.subplots import Subplot, arranged, laid_out, lines, with_levels
from bindlib.figures.theme import COLOURS
from bindlib.store.results import Result

SWAPS = {"PosSwap": "positional", "LexSwap": "lexical", "RefSwap": "reflexive"}


def entity_swaps(results: Sequence[Result]) -> Chart:
    return chart(results, _swaps, by=("model", "task", "n"))


def _swaps(group: Sequence[Result]) -> Panel:
    ran = [(swap, r) for swap in SWAPS for r in group if swap in r.tables["swap_unpatched"]["swap"]]
    notes = [
        f"{swap} is not shown: it needs a run at {'the first' if swap == 'RefSwap' else 'the last'} target."
        for swap in SWAPS
        if swap not in dict(ran)
    ]
    panel = arranged([subplot(swap, result) for subplot in (_map, _pooled) for swap, result in ran], len(ran), notes)
    return laid_out(panel, showlegend=False)


def _map(swap: str, result: Result) -> Subplot:
    table = labelled(result, result.tables["swap_by_index"].filter(swap=swap))
    subplot = column_map(f"{swap}, t_entity {result.design.t_entity}", table, "layer", "index", Scale("accuracy"))
    return replace(subplot, axes=("patched layer", f"{SWAPS[swap]} index"), heading=f"{swap}, {target_name(result)}")


def _pooled(swap: str, result: Result) -> Subplot:
    unpatched = result.tables["swap_unpatched"].filter(swap=swap)["value"].item()
    table = labelled(result, result.tables["swap_by_layer"].filter(swap=swap)).with_columns(unpatched=unpatched)
    subplot = lines("all indices", table, "layer", "swap", {swap: COLOURS[SWAPS[swap]]}, "accuracy")
    return with_levels(subplot, {unpatched: "no patch"}, range=[-0.03, 1.03])
