"""The three circuits with their paths and overlap, and what patching or ablating each of them does."""

from dataclasses import replace
from itertools import combinations, product

import plotly.graph_objects as go
import polars as pl

from bindlib.analysis.controls import Measure
from bindlib.analysis.criteria import middle_groups
from bindlib.analysis.effects import MECHANISMS
from bindlib.analysis.intervals import plain_ratio
from bindlib.circuits.mechanisms import ABSENT, ANSWERS, CLEAN, SEARCH, Nodes, require_groups, usual_n, words_note
from bindlib.circuits.plots.diagram import graph
from bindlib.experiments.binding_circuits.ablation import MEASURES
from bindlib.experiments.binding_circuits.design import KINDS
from bindlib.experiments.binding_circuits.tables import CIRCUIT, HEADS, RANDOM, WHOLE, further_tokens, tabulate
from bindlib.figures.chart import Panel, Text, labelled, with_undrawn
from bindlib.figures.maps import around_zero, column_map
from bindlib.figures.subplots import arranged, bars, curves, grouped_bars, overlaid
from bindlib.figures.theme import COLOURS, at
from bindlib.figures.traces import hover, in_words
from bindlib.figures.views import view_per_run
from bindlib.store.results import Result, Tables
from bindlib.store.specs import Design
from bindlib.study.experiment import Analysis, Experiment, Setting, Settings, captioned
from bindlib.tasks.task import Task

_SETS, _OWN = (CLEAN, WHOLE, CIRCUIT, HEADS, RANDOM), "its answer"
_ANALYSIS = Analysis(tabulate, uses_model=True, further_tokens=further_tokens)


@captioned("Binding circuits", [_ANALYSIS], category="Beyond the paper", rank=350)
@view_per_run
def binding_circuits(result: Result) -> list[Panel]:
    """A mechanism's circuit is the heads and MLPs whose patch from the counterfactual lifts its answer above the
    neutral groups, which no mechanism predicts and the original does not ask for. They are sought in every layer, at
    the key and the target of the group that is asked about, at the question, and at the ending. A node that lifts an
    absent answer half as much copies the answer, and is left out of the reflexive circuit. The tests use other prompts
    and words.

    The panels “patched” give how often a mechanism's answer wins when its nodes are patched at once, and how often an
    absent answer does. In the panels “ablated” the nodes are replaced by their means in both prompts, and the usual
    patch is made at ℓ. If the mechanisms are separate, only the circuit's own share falls. The control has as many
    random heads, of the same layers and places, so compare it with the circuit's heads. The panels “without” give the
    same by position: i_P for a share, and the group that is asked about for the clean accuracy. Nodes that carry the
    question's words belong to the lexical circuit, though the other two signals are computed from those words.

    The maps “estimates” give the gradient's estimate of each answer's lift, summed over a layer's nodes. If any node
    was found, the panels “nodes” give its exact lift of all three answers, and “The circuit” draws the paths between
    the strongest. Head 9 of layer 8 is 8.9. A path's width is its lift, and it is dotted if that is negative. Intervals
    are 95%, over pairs or replicates, and leave out the search's own randomness.
    """
    tables, n = dict(result.tables), result.design.n_groups
    kept = tables["nodes"].filter("kept")
    notes = [f"No node was found for the {name} mechanism." for name in MECHANISMS if name not in kept["mechanism"]]
    notes += words_note(tables["shared_words"])
    views = {
        "patched and ablated": _tests(tables, n),
        "by position": _by_position(tables["ablated"]),
        **{f"{name} circuit": _circuit(tables, name) for name in MECHANISMS if name in kept["mechanism"]},
        "overlap": _overlap(kept, tables["lifts"]),
        "search": _search(tables),
    }
    return [
        replace(panel, data=labelled(result, panel.data), notes=[*notes, *panel.notes], selectors={"shows": name})
        for name, panel in views.items()
        if len(panel.data)
    ]


def _tests(tables: Tables, n: int) -> Panel:
    is_absent = pl.col("answer") == ABSENT
    joint = tables["joint"].rename({"pairs": "rows"}).filter(is_absent | (pl.col("answer") == pl.col("mechanism")))
    joint = joint.with_columns(answer=pl.when(is_absent).then(pl.lit("an absent answer")).otherwise(pl.lit(_OWN)))
    wins = _in_order(Measure("wins", ["mechanism", "answer", "patched"]).level(joint), "patched")
    winning = Measure("wins", ["mechanism", "answer"])
    beyond = winning.beyond(joint.filter(patched=HEADS), joint.filter(patched=RANDOM))
    excess = winning.change(joint.filter(patched=CIRCUIT), joint.filter(patched=WHOLE))
    levels, changes = _ablations(tables["ablated"], n)

    subplots = [
        bars(f"{name}: patched", wins.filter(mechanism=name), "patched", "answer", "share in which it wins")
        for name in MECHANISMS
    ]
    subplots += [
        bars(f"{name}: ablated", levels.filter(mechanism=name, part="all"), "measure", "ablated") for name in MECHANISMS
    ]
    undrawn = {
        "patched: heads − random heads": beyond,
        "patched: lift": Measure("lift", ["mechanism", "answer", "patched"], plain_ratio).level(joint),
        "ablated": levels.filter(pl.col("part") != "all"),
        "ablated: change": changes,
    }
    notes = [
        f"The {name} circuit gives its answer more often than the whole state at ℓ does, so it carries more than that "
        "signal. It may change the question itself."
        for name in excess.filter(pl.col("low") > 0, answer=_OWN)["mechanism"]
    ]
    return replace(with_undrawn(arranged(subplots, notes=notes), undrawn), text=_summary(beyond, changes))


def _ablations(rows: pl.DataFrame, n: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The shares and the accuracy in each part of the list, and their changes."""
    parts = {"all": range(n), "middle": middle_groups(n), "ends": [0, n - 1]}
    rows = pl.concat(
        rows.filter(pl.col("position").is_in(some)).with_columns(part=pl.lit(name)) for name, some in parts.items()
    )
    hits, of = Measure("hits", ["mechanism", "measure", "part"]), {name: rows.filter(ablated=name) for name in _SETS}
    changes = {(name, CLEAN): hits.change(of[name], of[CLEAN]) for name in (CIRCUIT, HEADS, RANDOM)}
    changes[HEADS, RANDOM] = hits.beyond(of[HEADS], of[RANDOM])
    named = (table.with_columns(ablated=pl.lit(one), against=pl.lit(other)) for (one, other), table in changes.items())
    return _in_order(Measure("hits", [*hits.by, "ablated"]).level(rows), "ablated", "measure"), pl.concat(named)


def _summary(beyond: pl.DataFrame, changes: pl.DataFrame) -> Text:
    rows = []
    for name, (one, other), part in product(MECHANISMS, ((CIRCUIT, CLEAN), (HEADS, RANDOM)), ("all", "middle")):
        if len(own := changes.filter(mechanism=name, ablated=one, against=other, part=part)):
            patched = in_words(beyond, mechanism=name) if (other, part) == (RANDOM, "all") else ""
            rows.append([name, f"{one} − {other}", part, patched, *(in_words(own, measure=of) for of in MEASURES)])
    ablated = (f"Ablated: {name}" for name in MEASURES)
    return Text(["Circuit", "Compared", "Positions", "Patched: its answer", *ablated], rows)


def _by_position(ablated: pl.DataFrame) -> Panel:
    table = _in_order(Measure("hits", ["mechanism", "ablated", "measure", "position"]).level(ablated), "ablated")
    subplots = []
    for measure, name in product(MEASURES, MECHANISMS):
        own = table.filter(mechanism=name, measure=measure)
        subplots.append(curves(f"{measure}, without {name}", own, "position", "ablated", main=CLEAN))
    return arranged(subplots)


def _circuit(tables: Tables, mechanism: str) -> Panel:
    nodes, edges = tables["nodes"].filter("kept", mechanism=mechanism), tables["edges"].filter(mechanism=mechanism)
    drawn = graph(nodes, edges, tables["positions"], f"lift of the {mechanism} answer (logits)")
    ends = edges.select("sender", "receiver", "input").rows()
    text = Text(
        ["Sender", "Receiver", "Input", "Lift"],
        [[*own, lift] for own, lift in zip(ends, hover(edges, None), strict=True)],
    )
    return replace(with_undrawn(drawn, {"paths": edges}), text=text)


def _overlap(kept: pl.DataFrame, lifts: pl.DataFrame) -> Panel:
    own = kept.select("mechanism", "node").join(
        lifts.filter(pl.col("answer") != ABSENT), on="node", maintain_order="left"
    )
    colours, axes = {name: COLOURS[name] for name in MECHANISMS}, ("node", "lift (logits)")
    subplots = [
        grouped_bars(f"{name}: nodes", own.filter(mechanism=name), "node", "answer", colours, axes)
        for name in MECHANISMS
    ]
    members = {name: kept.filter(mechanism=name)["node"].to_list() for name in MECHANISMS}
    rows = [
        [
            f"{one} ({len(members[one])}) and {other} ({len(members[other])})",
            ", ".join(node for node in members[one] if node in members[other]) or "none",
        ]
        for one, other in combinations(MECHANISMS, 2)
    ]
    return replace(arranged(subplots, 1), text=Text(["Circuits, with their sizes", "Nodes in both"], rows))


def _search(tables: Tables) -> Panel:
    """Every layer and place, and the candidates that the exact patches left out."""
    places = tables["positions"]["position"].to_list()
    sums = tables["estimates"].group_by("answer", "position", "layer", maintain_order=True).agg(pl.sum("value"))
    unsure = dict.fromkeys(("low", "high"), pl.lit(None, pl.Float64))
    sums = sums.with_columns(place=pl.col("position").replace_strict(places, range(len(places))), **unsure)

    def name_places(figure: go.Figure, panel: int) -> None:
        figure.update_xaxes(ticktext=places, **at(figure, panel))

    scale = around_zero("lift (logits)", sums)
    maps = (column_map(f"{name}: estimates", sums.filter(answer=name), "place", "layer", scale) for name in ANSWERS)
    drawn, left = arranged([overlaid(one, name_places) for one in maps], 2), tables["nodes"].filter(~pl.col("kept"))
    why = ["it copies" if copies else "it is too small or unsure" for copies in left["copies"]]
    rows = [list(row) for row in zip(left["mechanism"], left["node"], hover(left, None), why, strict=True)]
    text = Text(["Circuit", "Candidate", "Exact lift", "Left out, since"], rows)
    return replace(with_undrawn(drawn, {"left out": left}), text=text, notes=["The estimates have no interval."])


def _in_order(table: pl.DataFrame, *columns: str) -> pl.DataFrame:
    order = pl.Enum([*_SETS, *MEASURES])
    return table.sort([pl.col(name).cast(order) for name in columns], maintain_order=True)


def checked(plain: Design, entry: Settings, task: Task) -> list[Design]:
    require_groups(plain.n_groups)
    task.require_fit(replace(plain, absent=("target",)))
    return [plain]


EXPERIMENT = Experiment(
    "binding_circuits",
    settings={"contexts": 3, "joined": Setting(8, Nodes), **{name: Setting(*given) for name, given in SEARCH.items()}},
    inherits=lambda config: {"n_groups": [usual_n(config.study.n_groups)]},
    kinds=KINDS,
    variants=checked,
    figures=[binding_circuits],
)
