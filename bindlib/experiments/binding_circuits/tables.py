"""Find the three circuits, join each by paths, and test them on other words: patched at once, and ablated."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from bindlib.analysis.effects import MECHANISMS
from bindlib.circuits.cells import Cell
from bindlib.circuits.edges import edges_between
from bindlib.circuits.mechanisms import (
    CHOOSING,
    CLEAN,
    HELD_OUT,
    answers,
    example,
    heads_of,
    mean_lifts,
    patched,
    random_heads,
    search,
    search_tokens,
    shared_words,
)
from bindlib.designs.kind import Size
from bindlib.designs.placing import Prompts
from bindlib.experiments.binding_circuits.ablation import ablating, counts, means_of, require_one_layout
from bindlib.experiments.binding_circuits.design import KINDS
from bindlib.store.results import Tables
from bindlib.store.runs import Run
from bindlib.study.training import Tails

if TYPE_CHECKING:
    from bindlib.running.further import Further

WHOLE, CIRCUIT, HEADS, RANDOM = "the state at ℓ", "the circuit", "its heads", "random heads"
_PATH_PAIRS = 10  # there are far more paths than nodes


class Nodes(NamedTuple):
    mechanism: str
    name: str  # which of that mechanism's sets this is
    cells: Sequence[Cell]
    draw: int = 0  # of the control

    @property
    def key(self) -> str:
        """Equal sets, such as a circuit without an MLP and its heads, are patched once."""
        return ", ".join(sorted(f"{cell.kind} {cell.name}" for cell in self.cells)) or CLEAN


def tabulate(run: Run, tails: Tails) -> Tables:
    further, settings, rng = tails.further, run.settings, np.random.default_rng(run.spec.seed)
    require_one_layout(run)
    found, sets = search(further, settings["search_pairs"], settings["size"]), []
    for mechanism, cells in found.circuits.items():
        heads = heads_of(cells)
        own = [Nodes(mechanism, CIRCUIT, cells), Nodes(mechanism, HEADS, heads)]
        for draw in range(settings["controls"]):
            own.append(Nodes(mechanism, RANDOM, random_heads(heads, further.dataset.n_heads, rng), draw))
        sets += [Nodes(mechanism, CLEAN, []), *(nodes for nodes in own if nodes.cells)]
    strongest = {mechanism: cells[: settings["joined"]] for mechanism, cells in found.circuits.items()}
    return {
        "estimates": found.estimates,
        "nodes": found.nodes,
        "lifts": found.lifts,
        "edges": _edges(further, strongest, min(settings["search_pairs"], _PATH_PAIRS)),
        "joint": _joint(further, sets, 2 * settings["search_pairs"]),
        "ablated": _ablated(further, run, sets),
        "positions": _positions(example(further)),
        "shared_words": shared_words(further, found.runs, [run]),
    }


def further_tokens(size: Size, replicates: int) -> float:
    """If every circuit has heads and MLPs, some of them at an entity."""
    settings = json.loads(size.design.settings)
    pairs, sets = settings["search_pairs"], len(MECHANISMS) * (2 + settings["controls"])
    paths = min(pairs, _PATH_PAIRS) * (2 + len(MECHANISMS) * settings["joined"] ** 2 / 16)
    passes = paths + 2 * pairs * (2.5 + sets / 3)
    return search_tokens(size) + passes * size.length + sets * replicates * KINDS[0].cost(size).tokens


def _edges(further: "Further", circuits: dict[str, list[Cell]], pairs: int) -> pl.DataFrame:
    """Each path's lift of its circuit's answer."""
    listed, patches = [], dict[str, list[Cell]]()
    for mechanism, cells in circuits.items():
        for edge in edges_between(cells, [example(further)]):
            receiver = "logits" if edge.receiver is None else cells[edge.receiver].name
            patches[name := str(len(patches))] = [edge.cell]
            listed.append((name, mechanism, cells[edge.sender].name, receiver, edge.input))
    schema = dict.fromkeys(("patch", "answer", "sender", "receiver", "input"), pl.String)
    lifts = mean_lifts(answers(patched(further, "circuit-paths", CHOOSING, pairs, patches)))
    edges = pl.DataFrame(listed, schema, orient="row").join(lifts, on=["patch", "answer"], maintain_order="left")
    return edges.drop("patch").rename({"answer": "mechanism"}).sort(-pl.col("value").abs(), maintain_order=True)


def _joint(further: "Further", sets: Sequence[Nodes], pairs: int) -> pl.DataFrame:
    """The `answers` of each set of nodes, on held-out pairs."""
    dataset = further.dataset
    whole = [Cell("residual", dataset.layer or 0, None, offset) for offset in dataset.prompting.offsets]
    sets = [*(Nodes(mechanism, WHOLE, whole) for mechanism in MECHANISMS), *sets]
    patches = {nodes.key: nodes.cells for nodes in sets if nodes.cells}
    also_absent = {nodes.key for nodes in sets if nodes.name in (WHOLE, CIRCUIT)}
    rows = answers(patched(further, "circuit-test", HELD_OUT, pairs, patches, also_absent))
    listed = [(nodes.key, nodes.mechanism, nodes.name, nodes.draw) for nodes in sets]
    named = pl.DataFrame(listed, ["patch", "mechanism", "patched", "draw"], orient="row")
    return named.join(rows, on="patch", maintain_order="left_right").drop("patch")


def _ablated(further: "Further", run: Run, sets: Sequence[Nodes]) -> pl.DataFrame:
    means, parts = means_of(further, [cell for nodes in sets for cell in nodes.cells]), []
    for mechanism, name, cells, draw in sets:
        found = counts(further.again(len(run.sources), ablating(cells, means, further.dataset.n_heads)))
        parts.append(found.with_columns(mechanism=pl.lit(mechanism), ablated=pl.lit(name), draw=draw))
    return pl.concat(parts)


def _positions(prompts: Prompts) -> pl.DataFrame:
    """Each place in its order, with its tokens in one prompt."""
    tokens = [prompts.tokenization.text([prompts.original[at] for at in own]) for own, _ in prompts.marks.values()]
    return pl.DataFrame({"position": list(prompts.marks), "token": tokens})
