"""TargetRebind on several models, wordings or checkpoints, with the differences between them."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bindlib.analysis.comparison import are_paired, share_differences, tabulate
from bindlib.analysis.effects import MIXED, NO_EFFECT, possible_effects
from bindlib.figures.chart import CONDITION, Chart, Panel, Text, View, chart, condition_of, labelled, named
from bindlib.figures.stacks import Runs, Site
from bindlib.figures.subplots import Subplot, arranged, colours_for, grouped_bars, laid_out, lines, with_levels
from bindlib.figures.traces import hover
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned

_NOTHING = "A comparison needs two models, or two tasks, that pass the gate at one target and n."


@captioned("Comparison", [EFFECTS, tabulate], category="Generality", rank=202)
def compare(results: Sequence[Result]) -> Chart:
    """Runs that differ in their model, or in their task, on one plot. To compare wordings, list each as a task, or list
    one model twice with different prompts. The panels “positional”, “lexical” and “reflexive” give that mechanism's
    share by the positional index i_P. Those with “minus” give each run minus the one chosen under `against`, and “all
    i_P” and the table give the same over all positions. Bands and whiskers are 95% intervals, which are not corrected
    for their number.

    Two runs are paired if they drew the same prompts, or other words in the same order. Their errors then partly
    cancel, and the interval of their difference is narrower. Each model is patched at its own layer ℓ and tokens, and
    prompted in its own style, so a difference may come from those too.
    """
    charts = [_across(varied, results) for varied in ("model", "task")]
    views, tables = [view for one in charts for view in one.views], [one.data for one in charts if len(one.data)]
    data = pl.concat(tables, how="diagonal_relaxed") if tables else pl.DataFrame()
    return Chart(views or [View({}, None, None, [_NOTHING])], data)


def _across(varied: str, results: Sequence[Result]) -> Chart:
    fixed = [name for name in CONDITION if name != varied]

    def place(result: Result) -> list[object]:
        return [condition_of(result)[name] for name in fixed]

    def is_varied(result: Result) -> bool:
        return len({getattr(other, varied) for other in results if place(other) == place(result)}) > 1

    def render(group: Sequence[Result]) -> list[Panel]:
        runs = named(group, f"{{{varied}}}")
        if len(runs) < 2:
            return [Panel(pl.DataFrame(), notes=[_NOTHING])]
        return [_against(*base, runs, varied) for base in runs]

    drawn = chart(filter(is_varied, results), render, fixed)
    return Chart(
        [replace(view, selectors={"across": f"{varied}s"} | view.selectors) for view in drawn.views], drawn.data
    )


def _against(base_name: str, base: Result, runs: Runs, varied: str) -> Panel:
    effects = possible_effects(base.design.n_groups)
    mechanisms = [effect for effect in effects if effect not in (MIXED, NO_EFFECT)]

    def gaps(by: list[str]) -> pl.DataFrame:
        tables = []
        for name, result in (run for run in runs if run[0] != base_name):
            paired = are_paired(result.tables["drawn"], base.tables["drawn"])
            table = share_differences(Site(result).counts(), Site(base).counts(), effects, by, paired)
            tables.append(labelled(result, table).with_columns(run=pl.lit(name), paired=paired))
        return pl.concat(tables)

    def by_position(title: str, table: pl.DataFrame, effect: str, y: str) -> Subplot:
        return lines(title, table.filter(effect=effect), "i_p", "run", colours, y)

    colours, by_index, overall = colours_for(name for name, _ in runs), gaps(["i_p"]), gaps([])
    own = pl.concat(Site(result).shares(["i_p"]).with_columns(run=pl.lit(name)) for name, result in runs)
    shares = [with_levels(by_position(name, own, name, "share of patches"), {}, range=[0, 1.03]) for name in mechanisms]
    differences = [
        with_levels(by_position(f"{name}, minus {base_name}", by_index, name, "difference in share"), {0: ""})
        for name in mechanisms
    ]
    pooled = grouped_bars(f"all i_P, minus {base_name}", overall, "effect", "run", colours, ("", "overall difference"))
    panel = laid_out(arranged([*shares, *differences, pooled], len(mechanisms)), barmode="group", bargap=0.25)
    rows = [
        [name, "paired" if table["paired"][0] else "independent", *hover(table, count=None)]
        for (name,), table in overall.group_by("run", maintain_order=True)
    ]
    return replace(
        panel,
        data=panel.data.with_columns(across=pl.lit(f"{varied}s"), against=pl.lit(base_name)),
        text=Text([f"Minus {base_name}", "Prompts", *effects], rows),
        selectors={"against": base_name},
    )


EXPERIMENT = Experiment("compare", figures=[compare])
