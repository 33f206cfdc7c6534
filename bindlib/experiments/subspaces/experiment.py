"""How far each mechanism can be moved alone, beside the controls."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bindlib.analysis.effects import shares
from bindlib.analysis.intervals import ratio
from bindlib.errors import BindlibError
from bindlib.experiments.subspaces.design import KINDS, NEW, SEEN, SPLITS, TRAINING, split_of
from bindlib.experiments.subspaces.tables import (
    CONTROLS,
    LEARNED,
    MEANS,
    MECHANISMS,
    REST,
    WHOLE,
    further_tokens,
    tabulate,
)
from bindlib.figures.chart import Chart, Panel, Text, chart_each, condition_of, labelled
from bindlib.figures.stacks import last_token_notes
from bindlib.figures.subplots import arranged, bars, curves
from bindlib.figures.traces import hover
from bindlib.store.results import Result
from bindlib.store.specs import Design
from bindlib.study.analyses import MIXTURE
from bindlib.study.experiment import Analysis, Experiment, Settings, captioned
from bindlib.tasks.task import Task

_ANALYSIS = Analysis(tabulate, uses_model=True, further_tokens=further_tokens)


def checked(plain: Design, entry: Settings, task: Task) -> list[Design]:
    """The one run of a condition. Sizes that cannot work are refused here, before any model is loaded."""
    least = {"n_groups": 4, "replicates": len(SPLITS), "contexts": 2, "steps": 1}
    given = entry | {"n_groups": plain.n_groups, "contexts": plain.contexts or plain.n_groups}
    for key, bound in least.items():
        if given[key] < bound:
            raise BindlibError(f"`{key}` must be {bound} or more, not {given[key]}.")
    states = sum(split_of(at) == TRAINING for at in range(given["replicates"])) * given["contexts"] * plain.n_groups
    if not entry["ranks"] or not all(1 <= rank <= states for rank in entry["ranks"]):
        raise BindlibError(f"`ranks` must list numbers from 1 to {states}, the number of training states.")
    return [plain]


@captioned("Subspaces", [_ANALYSIS], also={"grid": [MIXTURE]}, category="Beyond the paper", rank=340)
def subspaces(results: Sequence[Result]) -> Chart:
    """Only a part of the last token's state at ℓ is patched: a subspace of low rank, sought for each mechanism. The
    interchange accuracy is the share of such patches after which that mechanism's candidate wins. It is measured on
    replicates and words that the search never saw, in the panels “by rank” and, at the highest rank, “by i_P”. The
    learned subspace is the bold line, inside its band. A mechanism can be moved alone as far as the learned subspace
    lies above the three controls (random, shuffled labels, learned at ℓ/2), and patching all but that subspace lies
    below the whole state. Class means have fewer dimensions than there are classes.

    The panel “angles” gives the mean principal angles between the learned subspaces, which have no interval. Where “an
    answer that the original lacks” wins, the subspace carries that answer itself, and no pointer to it. If the mixture
    was fitted, each panel “two at once” patches two subspaces while the third still points at the original's answer,
    beside what the fitted mixture predicts for that cell. Intervals are over the test replicates, and leave out the
    search's own randomness.
    """
    fitted = [result for result in results if len(result.tables.get("mixture_cells", ()))]

    def mixture_of(result: Result) -> pl.DataFrame | None:
        grids = (grid.tables["mixture_cells"] for grid in fitted if condition_of(grid) == condition_of(result))
        return next(grids, None)

    own = [result for result in results if result.experiment == "subspaces"]
    return chart_each(own, lambda result: panel(result, mixture_of(result)))


def panel(result: Result, mixture: pl.DataFrame | None) -> Panel:
    tables, rows = result.tables, result.tables["interchanges"]
    top, keys = rows["rank"].max(), ["words", "mechanism", "method", "rank"]
    by_rank, by_position = hits(rows, keys), hits(rows.filter(words=NEW, rank=top), [*keys, "i_p"])
    by_position = by_position.filter(~pl.col("method").is_in(CONTROLS))
    lacking = hits(tables["copies"], ["patched"]).with_columns(source=pl.lit("measured"))
    unsure = dict.fromkeys(("low", "high"), pl.lit(None, pl.Float64))
    apart = tables["angles"].with_columns(source=pl.lit("measured"), **unsure)
    subplots = [
        *(
            replace(
                curves(f"{name}{rank}", table.filter(mechanism=name), x, "method", "interchange accuracy", LEARNED),
                heading=f"{name}, by {along}{rank}",
            )
            for table, x, along, rank in (
                (by_rank.filter(words=NEW), "rank", "rank", ""),
                (by_position, "i_p", "i_P", f", rank {top!s}"),
            )
            for name in MECHANISMS
        ),
        bars(f"angles, rank {top!s}", apart.filter(rank=top), "between", "source", "mean angle (°)"),
        bars("an answer that the original lacks", lacking, "patched", "source", "share in which it wins"),
    ]
    if mixture is not None:
        for table in beside_mixture(tables["two_at_once"], mixture).partition_by("patched"):
            both = bars(table["patched"][0], table, "group of", "source", "mean probability")
            subplots.append(replace(both, heading=f"two at once: {both.title}"))
    drawn = arranged(subplots)
    rises = {
        name: ratio(rows.filter(rank=top), keys, name, "count").drop(name).with_columns(panel=pl.lit(name))
        for name in ("rise", "others")
    }
    undrawn = by_rank.filter(words=SEEN).with_columns(panel=pl.lit(SEEN)), apart.filter(pl.col("rank") != top)
    data = labelled(result, pl.concat([drawn.data, *undrawn, *rises.values()], how="diagonal_relaxed"))
    notes = ["No mixture is shown: that takes a whole grid of this condition."] if mixture is None else []
    if by_position["low"].has_nulls():  # The angles lack intervals for a reason of their own.
        notes += drawn.notes
    return replace(
        drawn,
        data=data,
        text=summary(by_rank.filter(rank=top), *rises.values()),
        notes=[*last_token_notes(result), *notes],
    )


def hits(rows: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    return shares(rows, [True], by, of="hit").drop("hit")


def beside_mixture(rows: pl.DataFrame, mixture: pl.DataFrame) -> pl.DataFrame:
    """The mean probability of each mechanism's group. The one that is not patched points at the original's answer."""
    cell = ["i_p", "i_l", "i_r"]
    rows = rows.join(mixture.select(*cell, mixture="predicted"), on=cell)
    parts = (
        rows.select(
            "replicate", "patched", count=1, source=pl.lit(source), p=pl.col(source).list.get(pl.col(index))
        ).with_columns(pl.col("p").cast(pl.Float64), pl.lit(name).alias("group of"))
        for source in ("measured", "mixture")
        for name, index in zip(MECHANISMS, cell, strict=True)
    )
    means = ratio(pl.concat(parts), ["patched", "group of", "source"], "p", "count").drop("p")
    return means.with_columns(pl.col("low", "high").clip(0, 1))


def summary(accuracy: pl.DataFrame, *rises: pl.DataFrame) -> Text:
    columns = [accuracy.filter(words=NEW), accuracy.filter(words=SEEN), *(table.filter(words=NEW) for table in rises)]
    rows = [
        [name, method, *("".join(hover(table.filter(mechanism=name, method=method), None)) for table in columns)]
        for name in MECHANISMS
        for method in (WHOLE, LEARNED, MEANS, REST, *CONTROLS)
    ]
    measures = "Accuracy, new words", "Seen words", "Rise of its logit", "Of the other two's"
    return Text(["Mechanism", f"Patch, at rank {accuracy['rank'][0]}", *measures], rows)


EXPERIMENT = Experiment(
    "subspaces",
    settings={"replicates": 16, "contexts": 6, "ranks": [1, 4, 8, 16, 32], "steps": 80},
    inherits=lambda config: {"n_groups": [min(10, max(4, config.study.n_groups))]},
    kinds=KINDS,
    variants=checked,
    figures=[subspaces],
)
