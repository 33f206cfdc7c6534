"""What the edit that was found does to accuracy in the middle, beside its controls, and what it costs on prose."""

import json
from dataclasses import replace
from math import inf
from typing import Annotated

import polars as pl
from pydantic import Field

from bindlib.analysis.controls import Measure
from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.intervals import plain_ratio, proportion
from bindlib.circuits.mechanisms import SEARCH, require_groups, usual_n, words_note
from bindlib.errors import BindlibError
from bindlib.experiments.repair.design import KINDS
from bindlib.experiments.repair.tables import (
    CONTROLS,
    NOTHING,
    OTHER_N,
    OTHER_TASK,
    TEXT,
    WORDS,
    further_tokens,
    tabulate,
)
from bindlib.figures.chart import Panel, Text, labelled, with_undrawn
from bindlib.figures.subplots import Subplot, arranged, bars, curves
from bindlib.figures.traces import in_words
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result, Tables
from bindlib.store.specs import Design
from bindlib.study.config import Groups
from bindlib.study.experiment import Analysis, Experiment, Setting, Settings, captioned
from bindlib.tasks.files import builtin_tasks, load_task
from bindlib.tasks.task import Task

_TESTS = (WORDS, OTHER_N, OTHER_TASK)
_MIDDLE, _LOSS = "accuracy in the middle", "loss"
_FEW_ERRORS = 0.05
_ANALYSIS = Analysis(tabulate, uses_model=True, further_tokens=further_tokens)


@captioned("Repair of the middle", [_ANALYSIS], category="Beyond the paper", rank=360)
@view_per_run
def repair(result: Result) -> Panel:
    """The heads of each mechanism's circuit are multiplied by one gain, at every token and with no patch. The panel
    “search” gives accuracy in the middle of the list under each gain alone, on the words that chose the edit. The edit
    that was *found* is the best of those, or the three best together. The *predicted* one was fixed beforehand: it
    halves the positional circuit, and strengthens the other two by a half. Each one's control gives its gains to as
    many random heads of the same layers.

    The panels “fresh words”, “another n” and “another task” give accuracy by the position that is asked about, on
    prompts that had no part in the search. The panel “change in the middle” sets each edit against no edit on those
    same prompts, and “cost on ordinary text” does so for the loss on six model-written passages. An edit mends the
    middle if its change lies above zero and above its control's, which the table gives. Intervals are 95%, over
    replicates or passages, and leave out the search's own randomness.
    """
    tables = dict(result.tables)
    answers, changes = tables["answers"], _changes(tables)
    by_position = Measure("hits", ["test", "edit", "groups", "position"]).level(answers)
    levels = Measure("hits", ["test", "edit"]).level(answers.filter("is_middle"))
    is_drawn = pl.col("measure").is_in([_MIDDLE, _LOSS]) & (pl.col("against") == NOTHING)
    in_middle, on_text = (changes.filter(is_drawn, measure=measure) for measure in (_MIDDLE, _LOSS))
    subplots = [
        *(_accuracy(result, test, by_position.filter(test=test)) for test in _TESTS),
        curves("search", _by_gain(tables), "gain", "circuit", "accuracy in the middle"),
        bars("change in the middle", in_middle, "test", "edit", "change of accuracy"),
        bars("cost on ordinary text", on_text, "test", "edit", "change of loss (nats a token)"),
    ]
    losses = Measure("loss", ["test", "edit"], plain_ratio).level(tables["losses"])
    gains = tables["gains"].select(circuit="mechanism", heads=pl.col("heads").list.join(" "), gain="gain")
    notes = [*_notes(tables, levels), *words_note(tables["shared_words"])]
    undrawn = {_MIDDLE: levels, _LOSS: losses, "changes": changes.filter(~is_drawn), "gains": gains}
    undrawn["trials: probability"] = plain_ratio(tables["trials"], list(MECHANISMS), "probability", "rows").drop(
        "probability"
    )
    undrawn["trials: accuracy"] = proportion(tables["trials"], list(MECHANISMS), "hits", "rows").drop("hits")
    drawn = with_undrawn(arranged(subplots, notes=notes), undrawn)
    return replace(drawn, data=labelled(result, drawn.data), text=_summary(pl.concat([levels, losses]), changes))


def _accuracy(result: Result, test: str, table: pl.DataFrame) -> Subplot:
    task = result.settings["other_task"] if test == OTHER_TASK else result.task
    drawn = curves(test, table, "position", "edit", "accuracy", NOTHING)
    return replace(drawn, heading=f"{test}: {task}, n = {table['groups'][0]}")


def _changes(tables: Tables) -> pl.DataFrame:
    """Each edit against none, and against its control."""
    middle, others = tables["answers"].filter("is_middle"), tables["answers"].filter(~pl.col("is_middle"))
    measures = {
        _MIDDLE: (middle, Measure("hits", ["test"])),
        "probability in the middle": (middle, Measure("probability", ["test"], plain_ratio)),
        "accuracy at the other positions": (others, Measure("hits", ["test"])),
        _LOSS: (tables["losses"], Measure("loss", ["test"], plain_ratio, largest_change=inf)),
    }
    parts, compared = [], [*((edit, NOTHING) for both in CONTROLS.items() for edit in both), *CONTROLS.items()]
    for name, (rows, measure) in measures.items():
        for edit, other in compared:
            compare = measure.change if other == NOTHING else measure.beyond
            labels = {"edit": pl.lit(edit), "against": pl.lit(other), "measure": pl.lit(name)}
            parts.append(compare(rows.filter(edit=edit), rows.filter(edit=other)).with_columns(**labels))
    return pl.concat(parts)


def _by_gain(tables: Tables) -> pl.DataFrame:
    """The trials of one circuit's gain alone. The one without any gain is among those of each."""
    parts = []
    for name in MECHANISMS:
        alone = tables["trials"].filter(pl.col(other) == 1 for other in MECHANISMS if other != name)
        parts.append(alone.with_columns(circuit=pl.lit(name), gain=name))
    return proportion(pl.concat(parts), ["circuit", "gain"], "hits", "rows").drop("hits")


def _notes(tables: Tables, levels: pl.DataFrame) -> list[str]:
    gains = tables["gains"].filter(pl.col("gain") != 1)
    listed = [f"the {name} heads ({', '.join(heads)}) by {gain:g}" for name, heads, gain in gains.iter_rows()]
    notes = [f"The found edit multiplies {'; '.join(listed)}." if listed else "No gain helps, so no edit was found."]
    if lacking := tables["gains"].filter(pl.col("heads").list.len() == 0)["mechanism"].to_list():
        notes.append(f"No head was found for these circuits, so they have no gain: {', '.join(lacking)}.")
    if (accuracy := levels.filter(test=WORDS, edit=NOTHING)["value"][0]) > 1 - _FEW_ERRORS:
        notes.append(
            f"Accuracy in the middle is {accuracy:.2f} with no edit, which leaves little to mend. Raise `n_mended`."
        )
    return notes


def _summary(levels: pl.DataFrame, changes: pl.DataFrame) -> Text:
    rows = []
    for test, measure in [*((test, _MIDDLE) for test in _TESTS), (TEXT, _LOSS)]:
        own, level = changes.filter(test=test, measure=measure), in_words(levels, test=test, edit=NOTHING)
        cells = (in_words(own, edit=edit, against=other) for edit in CONTROLS for other in (NOTHING, CONTROLS[edit]))
        rows.append([f"{test}: {measure}", level, *cells])
    compared = (f"{edit.capitalize()} − {other}" for edit in CONTROLS for other in (NOTHING, "random heads"))
    return Text(["Test", "No edit", *compared], rows)


def checked(plain: Design, entry: Settings, task: Task) -> list[Design]:
    """What cannot work is refused here, before any model is loaded. The other task's words name the tables too."""
    require_groups(n := plain.n_groups)
    if entry["n_mended"] == n:
        raise BindlibError(f"`n_mended` and `n_groups` are both {n}, but the edit is tested at both. Change one.")
    name = entry["other_task"] or ("boxes" if task.name == "music" else "music")
    if name not in (others := [one for one in builtin_tasks() if one != task.name]):
        raise BindlibError(f"`other_task` is {name!r}. Choose another built-in task: {', '.join(others)}.")
    other = load_task(name)
    for one, size in ((task, max(n, entry["n_mended"] or 0)), (other, n)):
        one.require_fit(Design(plain.kind, size, one.asked[-1], absent=("target",)))
    settled = json.loads(plain.settings) | {"other_task": name, "other_words": other.wording(plain)}
    return [replace(plain, settings=json.dumps(settled, sort_keys=True))]


EXPERIMENT = Experiment(
    "repair",
    settings={
        "contexts": 3,
        "n_mended": Setting(None, Groups),
        "other_task": Setting(None, str),
        "gains": Setting(
            [0.0, 0.5, 1.5, 2.0],
            Annotated[list[Annotated[float, Field(ge=0, le=100)]], Field(min_length=1, max_length=20)],
        ),
        **{name: Setting(*given) for name, given in SEARCH.items()},
    },
    inherits=lambda config: {"n_groups": [usual_n(config.study.n_groups)]},
    kinds=KINDS,
    variants=checked,
    figures=[repair],
)
