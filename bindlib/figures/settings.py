"""Put every setting that changes a figure's numbers beside them: under each view, and in each row of the CSV."""

import json
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bindlib.figures.chart import CONDITION, Chart, View, condition_of
from bindlib.figures.labels import target_name, target_word
from bindlib.store.results import Result
from bindlib.store.setups import Setup, spelled
from bindlib.store.specs import canonical


def with_settings(chart: Chart, results: Sequence[Result]) -> Chart:
    return Chart([_described(view, results) for view in chart.views], _with_columns(chart.data, results))


def with_setup(chart: Chart, name: str, setup: Setup) -> Chart:
    """For a figure of a model that draws on no task."""
    views = [replace(view, settings=[model_line(name, setup)], models=[name]) for view in chart.views]
    columns = {key: pl.lit(value, pl.String) for key, value in setup.columns.items()}
    return Chart(views, chart.data.with_columns(**columns, settings=pl.lit(spelled(setup.others))))


def model_line(name: str, setup: Setup) -> str:
    return f"{name} is {setup.name}, in {', '.join(filter(None, [setup.dtype, spelled(setup.others)]))}."


def run_settings(result: Result) -> dict[str, object]:
    """Of the design, only what differs from its defaults."""
    design, setup = canonical(result.design), result.setup
    del design["n_groups"], design["t_entity"]
    design["design"], further = design.pop("kind"), design.pop("offsets", None)
    design |= json.loads(design.pop("settings", "{}"))  # a plugin's own
    return (
        {"prompt": result.verdict.localized.style, "form": result.verdict.form}
        | ({"all_forms": True} if result.verdict.all_forms else {})
        | ({"offsets": result.offsets} if result.offsets else {})
        | ({"further_offsets": further} if further else {})
        | dict(sorted(design.items()))
        | {"replicates": result.replicates, "seed": setup.seed}
        | setup.analysis
    )


def _described(view: View, results: Sequence[Result]) -> View:
    chosen = {(key, value) for key, value in view.selectors.items() if key in CONDITION}
    shown = [result for result in results if chosen <= {(key, str(at)) for key, at in condition_of(result).items()}]
    shown = [result for result in shown if result.model in (view.models or [result.model])]
    lines = [model_line(result.model, result.setup) for result in shown]
    runs: dict[str, list[str]] = {}
    for result in (result for result in shown if result.failure is None):
        where = f"{result.model}, {result.task}, {target_name(result)}, n = {result.design.n_groups}"
        runs.setdefault(spelled(run_settings(result)), []).append(where)
    lines += [f"{'; '.join(dict.fromkeys(places))}: {settings}." for settings, places in runs.items()]
    words = {target_word(result.design.t_entity, result.n_roles) for result in shown}
    labels = {"t_entity": f"{view.selectors['t_entity']} ({min(words)} target)"} if _has_one_target(view, words) else {}
    models = list(dict.fromkeys(result.model for result in shown))
    return replace(view, settings=list(dict.fromkeys(lines)), labels=labels, models=models)


def _has_one_target(view: View, words: set[str]) -> bool:
    """The second entity is the last of one task and the middle of another."""
    return "t_entity" in view.selectors and len(words) == 1


def _with_columns(data: pl.DataFrame, results: Sequence[Result]) -> pl.DataFrame:
    """Where a condition has several runs, its rows list the settings of each."""
    if "model" not in data.columns or not results:
        return data
    keys, ran = [key for key in CONDITION if key in data.columns], [r for r in results if r.failure is None]
    of_models = pl.DataFrame([{"model": result.model, **result.setup.columns} for result in results]).unique("model")
    described = [condition_of(r) | {"settings": spelled(run_settings(r) | r.setup.others)} for r in ran or results]
    of_runs = pl.DataFrame(described).group_by(keys).agg(pl.col("settings").unique(maintain_order=True).str.join(" | "))
    for table, on in ((of_models, ["model"]), (of_runs, keys)):
        added = table.drop(set(data.columns) - set(on), strict=False).cast({key: data.schema[key] for key in on})
        data = data.join(added, on=on, how="left", maintain_order="left")
    return data
