"""Find each mechanism's circuit: the heads and MLPs whose patch from a counterfactual lifts its answer.

An answer's *lift* is its logit minus the mean of the *neutral* groups, which no mechanism predicts and the original
does not ask for. A gradient ranks every node on some pairs, and the best are patched exactly on others. Both use half
of the words, so that the other half can test what is found.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, product
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import polars as pl
import pyarrow as pa
from pydantic import Field

from bindlib.analysis.candidates import candidates_of
from bindlib.analysis.effects import CELL, MECHANISMS
from bindlib.analysis.intervals import plain_ratio
from bindlib.circuits.cells import MLP, Cell
from bindlib.designs.builder import Builder
from bindlib.designs.kind import Size
from bindlib.designs.placing import Prompts, column_of
from bindlib.designs.rebind import swapped
from bindlib.errors import BindlibError, NoSuchSite, NotApplicable
from bindlib.store.runs import Run, as_matrix
from bindlib.store.schemas import with_columns

if TYPE_CHECKING:
    from bindlib.running.further import Further

CHOOSING, HELD_OUT = 0, 1  # the halves of the words
MIN_GROUPS = 5  # three answers, the original's own and a neutral group
PAIRS_AT_ONCE = 5  # in a replicate
LEAST_LIFT = 0.02  # in logits
ABSENT, CLEAN = "absent", "nothing"
ANSWERS = (*MECHANISMS, ABSENT)

Nodes = Annotated[int, Field(ge=1, le=200)]
# The settings of each experiment that searches, with their defaults and types.
SEARCH = {
    "search_pairs": (30, Annotated[int, Field(ge=PAIRS_AT_ONCE, le=10_000)]),
    "size": (16, Nodes),
    "controls": (3, Annotated[int, Field(ge=1, le=100)]),
}
Patches = Mapping[str, Sequence[Cell]]  # by their names; the cells of each are patched at once


@dataclass(frozen=True)
class Search:
    circuits: dict[str, list[Cell]]  # of each mechanism, with the strongest node first
    estimates: pl.DataFrame  # of every node's lift of each answer
    nodes: pl.DataFrame  # each mechanism's candidates, with their exact lifts and whether they are `kept`
    lifts: pl.DataFrame  # every candidate's exact lift of each answer
    runs: Sequence[Run]  # whose words it has seen


def usual_n(of_study: int) -> int:
    """With more than ten groups the built-in pools could not all be halved."""
    return min(10, max(MIN_GROUPS, of_study))


def require_groups(n: int) -> None:
    if n < MIN_GROUPS:
        raise BindlibError(f"`n_groups` must be {MIN_GROUPS} or more, not {n}.")


def search(further: "Further", pairs: int, size: int) -> Search:
    """`size` candidates of each mechanism are patched exactly. One is kept if its lift's interval lies above zero."""
    estimates, cells, ranking = _estimated(further, pairs)
    answered = estimates.pivot("answer", index="node", values="value")
    candidates = {}
    for mechanism in MECHANISMS:
        ranked = answered.filter(pl.col(mechanism) > 0, ~_copies(mechanism)).sort(-pl.col(mechanism), "node")
        candidates[mechanism] = ranked["node"].head(size).to_list()
    patches = {name: [cells[name]] for names in candidates.values() for name in names}
    choice = patched(further, "circuit-choice", CHOOSING, pairs, patches, candidates["reflexive"])
    lifts = mean_lifts(answers(choice)).rename({"patch": "node"}).filter(pl.col("node") != CLEAN)
    listed = [(mechanism, name) for mechanism, names in candidates.items() for name in names]
    nodes = (
        pl.DataFrame(listed, {"mechanism": pl.String, "node": pl.String}, orient="row")
        .join(estimates.rename({"answer": "mechanism", "value": "estimate"}), on=["mechanism", "node"])
        .join(lifts.rename({"answer": "mechanism"}), on=["mechanism", "node"])
        .join(lifts.filter(answer=ABSENT).select("node", absent="value"), on="node", how="left")
        .with_columns(copies=(pl.col("mechanism") == "reflexive") & (pl.col(ABSENT) >= pl.col("value") / 2))
        .with_columns(kept=(pl.col("low") > 0) & (pl.col("value") >= LEAST_LIFT) & ~pl.col("copies"))
        .sort(pl.col("mechanism").cast(pl.Enum(list(MECHANISMS))), -pl.col("value"), "node")
    )
    circuits = {one: [cells[name] for name in nodes.filter("kept", mechanism=one)["node"]] for one in MECHANISMS}
    return Search(circuits, estimates, nodes, lifts, [ranking, choice])


def search_tokens(size: Size) -> float:
    """A pair's estimate takes three passes and four gradients. An exact patch runs about an eighth of a pass again."""
    settings = json.loads(size.design.settings)
    return settings["search_pairs"] * size.length * (7 + 2.5 + 4 * settings["size"] / 8)


def _copies(mechanism: str) -> pl.Expr:
    """A node that carries the answer itself lifts it whether or not the original has it. A pointer cannot."""
    return pl.col(ABSENT) >= pl.col(mechanism) / 2 if mechanism == "reflexive" else pl.lit(False)


def _estimated(further: "Further", pairs: int) -> tuple[pl.DataFrame, dict[str, Cell], Run]:
    """One row patches all heads of a layer, and its estimate has a part for each."""
    dataset = further.dataset
    wholes = [
        Cell(kind, layer, None, place)
        for kind, layer, place in product(("heads", MLP), range(dataset.n_layers), example(further).marks)
    ]
    patches = {str(at): [cell] for at, cell in enumerate(wholes)}
    try:
        run = further.estimate("circuit-ranking", partial(_rows, CHOOSING, patches, patches), _replicates(pairs))
    except NoSuchSite as error:
        raise NotApplicable("The search takes a submodule `mlp` in every block, which this model lacks.") from error
    total = np.zeros((2, len(wholes), len(ANSWERS), dataset.n_heads))  # by the counterfactual: present, then absent
    for _, rows in run.replicates():
        total += as_matrix(rows.filter(pl.col("condition") != CLEAN)["values"]).reshape(-1, *total.shape).sum(axis=0)
    means = np.concatenate([total[0, :, :-1], total[1, :, -1:]], axis=1) / (len(run.sources) * PAIRS_AT_ONCE)
    cells, listed = {}, []
    for whole, values in zip(wholes, means, strict=True):
        for head in range(dataset.n_heads) if whole.kind == "heads" else [None]:
            cell = Cell(whole.kind, whole.layer, head, whole.position)
            cells[cell.name] = cell
            own = zip(ANSWERS, values[:, head or 0].tolist(), strict=True)
            listed += [(cell.name, cell.kind, cell.layer, head, cell.position, answer, value) for answer, value in own]
    columns = ["node", "site", "layer", "head", "position", "answer", "value"]
    return pl.DataFrame(listed, columns, orient="row", infer_schema_length=None), cells, run


def example(further: "Further") -> Prompts:
    """One of the condition's prompts, with its marks in their order there."""
    builder = Builder(further.dataset, 0)
    prompts = builder.paired(builder.ask(builder.context(*builder.draw(builder.n)), 0), None)
    return replace(prompts, marks=dict(sorted(prompts.marks.items(), key=lambda mark: mark[1])))


def patched(
    further: "Further", name: str, half: int, pairs: int, patches: Patches, also_absent: Collection[str] = ()
) -> Run:
    """Some patches are made from a second counterfactual too, in which an absent word has replaced the answer."""
    return further.run(name, partial(_rows, half, patches, also_absent), _replicates(pairs))


def mean_lifts(rows: pl.DataFrame) -> pl.DataFrame:
    return plain_ratio(rows, ["patch", "answer"], "lift", "pairs").drop("lift")


def _replicates(pairs: int) -> int:
    return -(-pairs // PAIRS_AT_ONCE)


def _rows(half: int, patches: Patches, also_absent: Collection[str], builder: Builder) -> pa.Table:
    """Pairs as the paper samples them, with i_P at each position in turn."""
    n, tables = builder.n, []
    for number in range(builder.replicate * PAIRS_AT_ONCE, (builder.replicate + 1) * PAIRS_AT_ONCE):
        (*keys, _), (*targets, spare) = builder.draw_half(half)
        i_p = number % n
        i_l, i_r, i_query = builder.rng.permutation(np.delete(np.arange(n), i_p))[:3].tolist()
        original = builder.ask(builder.context(keys, targets), i_query)
        keys, targets = swapped(keys, i_p, i_l), swapped(targets, i_p, i_r)
        lacking = [spare if at == i_p else target for at, target in enumerate(targets)]
        absent = {name: cells for name, cells in patches.items() if name in also_absent}
        for shown, some, index in ((targets, {CLEAN: (), **patches}, i_r), (lacking, absent, None)):
            counterfactual = builder.ask(builder.context(keys, shown), i_p)
            if not some:
                continue
            prompts, labels = builder.paired(original, counterfactual), {"i_p": i_p, "i_l": i_l, "i_r": index}
            edits = column_of([_edits(cells, prompts) for cells in some.values()])
            rows = builder.rows(np.full(len(some), original), np.full(len(some), counterfactual), **labels)
            tables.append(with_columns(rows, condition=list(some), edits=edits, extra_ids=(builder.token(spare),)))
    return pa.concat_tables(tables)


def _edits(cells: Sequence[Cell], prompts: Prompts) -> list[dict[str, Any]]:
    return [edit for cell in cells for edit in cell.edits(prompts, "counterfactual", 0, None)]


def answers(run: Run) -> pl.DataFrame:
    """For each pair, patch and answer: how far the patch moves its `lift`, and whether it `wins`.

    Pairs share nothing, so each counts as a `replicate`.
    """
    rows, n = run.patches.with_columns(all=pl.col("logits").list.concat("extra_logits")), run.spec.design.n_groups
    clean = rows.filter(condition=CLEAN).select("original_id", *CELL, "i_query", clean="all")
    # Intervals leave out every tenth pair at a time. In their own order those could be the pairs of one position.
    clean = clean.with_columns(pair=np.random.default_rng(0).permutation(len(clean)))
    rows = rows.select("original_id", "condition", "all", is_absent=pl.col("i_r").is_null())
    rows = rows.join(clean, on="original_id", maintain_order="left")
    logits, candidates = as_matrix(rows["all"]).astype(np.float64), candidates_of(rows, n)
    change, groups = logits - as_matrix(rows["clean"]), np.c_[candidates.groups, np.full(len(rows), n)]
    lifts = np.take_along_axis(change, groups, axis=1) - change[:, :n].mean(axis=1, where=candidates.neutral)[:, None]
    winners = [*[logits[:, :n].argmax(axis=1)] * len(MECHANISMS), logits.argmax(axis=1)]
    return pl.concat(
        rows.select(replicate="pair", patch="condition", answer=pl.lit(answer), pairs=pl.lit(1, pl.Int64))
        .with_columns(lift=pl.Series(lifts[:, at]), wins=pl.Series(winners[at] == groups[:, at]).cast(pl.Int64))
        .filter(rows["is_absent"] == (answer == ABSENT))
        for at, answer in enumerate(ANSWERS)
    )


def heads_of(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.head is not None]


def random_heads(heads: Sequence[Cell], n_heads: int, rng: np.random.Generator) -> list[Cell]:
    """As many in each layer and at each place. They are others, as far as a layer has others."""
    drawn = []
    for (layer, place), group in groupby(sorted(heads, key=_where), _where):
        own = [cell.head for cell in group]
        others = sorted(rng.permutation(n_heads).tolist(), key=own.__contains__)
        drawn += [Cell("heads", layer, head, place or None) for head in others[: len(own)]]
    return drawn


def _where(cell: Cell) -> tuple[int, str]:
    return cell.layer, str(cell.position or "")


def shared_words(further: "Further", choosing: Sequence[Run], testing: Sequence[Run]) -> pl.DataFrame:
    """Each `role` that has a word on both sides, since its pool was too small to be halved."""

    def words(runs: Sequence[Run], role: int) -> set[str]:
        return {word for run in runs for word in run.prompts["groups"].explode().list.get(role).unique()}

    roles = enumerate(further.dataset.task.roles)
    return pl.Series(
        "role", [name for at, name in roles if words(choosing, at) & words(testing, at)], pl.String
    ).to_frame()


def words_note(shared: pl.DataFrame) -> list[str]:
    roles = ", ".join(shared["role"])
    return [f"These pools are too small to halve, so the search saw the test's words too: {roles}."] if roles else []
