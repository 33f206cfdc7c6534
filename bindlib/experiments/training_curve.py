"""TargetRebind along a model's `revisions` or `folders`."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bindlib.analysis.criteria import middle_groups
from bindlib.analysis.effects import MIXED, NO_EFFECT, possible_effects
from bindlib.figures.chart import Chart, View, condition_of, labelled, notes_on
from bindlib.figures.stacks import EFFECT_COLOURS, Site
from bindlib.figures.subplots import Subplot, arranged, lines, with_levels
from bindlib.figures.theme import INK, SLATE
from bindlib.store.results import Result
from bindlib.study.analyses import EFFECTS
from bindlib.study.experiment import Experiment, captioned

_OTHERS = "single models"  # which form a series of their own, such as of sizes
_ESTIMATE = dict.fromkeys(("value", "low", "high"), pl.Float64)


@captioned("Training curve", [EFFECTS], category="Generality", rank=204)
def training_curve(results: Sequence[Result]) -> Chart:
    """A model's checkpoints, in the order in which the config lists them and evenly spaced. The panels give the gate's
    “clean accuracy”, “the layer ℓ”, and each mechanism's share of the patches at ℓ, over “all i_P” and in “the middle”.
    Bands, and the whiskers of a point that stands alone, are 95% intervals over replicates.

    Each checkpoint is localized and gated on its own. One that fails the gate keeps its accuracy and has no shares, and
    the lines break there. The models that list no checkpoints form one series together.
    """
    curves: dict[tuple[str, ...], dict[str, Result]] = {}
    for result in results:
        (series, step), (_, *condition) = result.setup.series or (_OTHERS, result.model), condition_of(result).values()
        curves.setdefault((series, *map(str, condition)), {}).setdefault(step, result)
    views, data = [], []
    for values, steps in curves.items():
        panel = arranged([*_judged(steps), _shares(steps, in_middle=False), _shares(steps, in_middle=True)], 2)
        selectors = dict(zip(("series", "task", "t_entity", "n"), values, strict=True))
        views.append(
            View(selectors, panel.plot, None, notes_on(list(steps.values())), models=[r.model for r in steps.values()])
        )
        data.append(panel.data.with_columns(series=pl.lit(values[0])))
    return Chart(views, pl.concat(data, how="diagonal_relaxed") if data else pl.DataFrame())


def _judged(steps: dict[str, Result]) -> list[Subplot]:
    accuracy, layer, depth = [], [], max(result.verdict.localized.n_layers for result in steps.values())
    title = "clean accuracy"
    for step, result in steps.items():
        verdict = result.verdict
        accuracy.append(_point(step, result, "accuracy", verdict.accuracy, *verdict.accuracy_interval or ()))
        if verdict.n_groups != result.design.n_groups:
            title = f"clean accuracy, at the gate's n = {verdict.n_groups}"
        layer.append(_point(step, result, "ℓ", None if result.failure else verdict.layer))
    return [
        with_levels(_curve(title, accuracy, {"accuracy": INK}, "share of answers"), {}, range=[0, 1.03]),
        with_levels(_curve("the layer ℓ", layer, {"ℓ": SLATE}, "layer"), {}, range=[0, depth]),
    ]


def _shares(steps: dict[str, Result], in_middle: bool) -> Subplot:
    n, tables = next(iter(steps.values())).design.n_groups, []
    mechanisms = [effect for effect in possible_effects(n) if effect not in (MIXED, NO_EFFECT)]
    for step, result in steps.items():
        if result.failure:
            tables += [_point(step, result, effect, None) for effect in mechanisms]
            continue
        counts = Site(result).counts().filter(pl.col("i_p").is_in(list(middle_groups(n))) | (not in_middle))
        table = Site(result).shares(counts=counts).filter(pl.col("effect").is_in(mechanisms))
        tables.append(table.rename({"effect": "quantity"}).with_columns(step=pl.lit(step)))
    colours = {effect: EFFECT_COLOURS[effect] for effect in mechanisms}
    subplot = _curve("the middle" if in_middle else "all i_P", tables, colours, "share of patches")
    return with_levels(subplot, {}, range=[0, 1.03])


def _point(step: str, result: Result, quantity: str, *estimate: float | None) -> pl.DataFrame:
    table = pl.DataFrame([dict(zip(_ESTIMATE, estimate, strict=False))], _ESTIMATE)
    return labelled(result, table).with_columns(step=pl.lit(step), quantity=pl.lit(quantity))


def _curve(title: str, tables: list[pl.DataFrame], colours: dict[str, str], y: str) -> Subplot:
    subplot = lines(title, pl.concat(tables, how="diagonal_relaxed"), "step", "quantity", colours, y)
    return replace(subplot, axes=("checkpoint", y))


EXPERIMENT = Experiment("training_curve", figures=[training_curve])
