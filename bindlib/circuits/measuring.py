"""Run a measure's rows of edits on chunks of pairs: exactly, or as estimates from a gradient."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bindlib.circuits import trials
from bindlib.circuits.means import means_of
from bindlib.circuits.questions import PAIRS_AT_ONCE, Chunk, Pairs
from bindlib.circuits.trials import Trial
from bindlib.designs.edits import Site
from bindlib.designs.placing import Means
from bindlib.store.schemas import Replicate

if TYPE_CHECKING:
    from bindlib.running.runner import Runner

_REMEMBERED = 64  # lists of rows, each of which serves all pairs of one shape


class Listed(NamedTuple):
    """A pair's rows. One without edits is not run, and has the original's results."""

    labels: pa.Table
    edits: pa.Array

    @property
    def is_run(self) -> np.ndarray:
        return pc.list_value_length(self.edits).to_numpy() > 0


class Editing(Protocol):
    """A measure whose rows are edits."""

    @property
    def metric(self) -> str: ...

    def averaged(self, pairs: Pairs) -> list[Site]:
        """Where its edits write means."""

    def listed(self, pairs: Pairs, number: int, means: Means | None) -> Listed:
        """They may depend only on the pair's layout, and on where its two prompts differ."""


def exactly(
    measure: Editing, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk], what: str, together: int = PAIRS_AT_ONCE
) -> Iterator[pa.Table]:
    """Each chunk's labels with their results. Fewer pairs run `together` where their edits are large."""
    listing, drawn = _listing(measure, runner, pairs, chunks), {}
    parts = [(chunk, start) for chunk in chunks for start in range(0, len(chunk), together)]

    def draw(at: int) -> Replicate:
        chunk, start = parts[at]
        listed = list(map(listing, some := chunk[start : start + together]))
        drawn[at] = [(one.labels, one.is_run) for one in listed], (tried := _trials(pairs, some, listed))
        return trials.tables(tried, measure.metric)

    tables, unit = list[pa.Table](), "chunks" if together == PAIRS_AT_ONCE else "parts"
    for at, done in runner.compute(draw, range(len(parts)), f"{runner.name}, {what}", unit):
        (chunk, _), (labelled, tried) = parts[at], drawn.pop(at)
        for (labels, is_run), results in zip(labelled, trials.results(tried, measure.metric, done), strict=True):
            tables.append(numbered(len(tables), labels, results.take(np.cumsum(is_run) * is_run)))
        if len(tables) == len(chunk):
            yield pa.concat_tables(tables)
            tables = []


def by_gradient(
    measure: Editing, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk], steps: int
) -> Iterator[pa.Table]:
    """Each chunk's labels with an `estimate` of how far each row moves its pair's score."""
    model = runner.load()  # before the engine is imported, since it chooses the GPUs that torch may see
    from bindlib.engine.attribution import Estimator, Objective

    estimator, metric = Estimator(model, runner.batch_tokens, steps), measure.metric
    listing = _listing(measure, runner, pairs, chunks)
    for (at,) in runner.counted([[at] for at in range(len(chunks))], f"{runner.name}, gradients", "chunks"):
        tried = _trials(pairs, chunks[at], listed := list(map(listing, chunks[at])))
        ends = np.cumsum([0, *(len(edits) * len(pair.steps) for pair, edits in tried)]).tolist()
        objectives = [
            Objective(range(start, stop), None if metric == "kl" else partial(pair.slopes, metric))
            for (pair, _), start, stop in zip(tried, ends, ends[1:], strict=False)
        ]
        changes = estimator.run(trials.tables(tried, metric, with_clean=False), objectives)
        changes *= -1 if metric == "kl" else 1  # a row moves as far as it lessens the divergence
        tables: list[pa.Table] = []
        for one, (pair, _), objective in zip(listed, tried, objectives, strict=True):
            estimates = np.zeros(len(one.labels), np.float32)
            estimates[one.is_run] = changes[objective.rows].reshape(len(pair.steps), -1).sum(axis=0)
            tables.append(numbered(len(tables), one.labels, pa.table({"estimate": estimates})))
        yield pa.concat_tables(tables)


def numbered(pair: int, *parts: pa.Table) -> pa.Table:
    """Some tables side by side, after the column `pair`."""
    columns = {name: part[name] for part in parts for name in part.column_names}
    return pa.table({"pair": np.full(len(parts[0]), pair, np.int32), **columns})


def _trials(pairs: Pairs, numbers: Chunk, listed: Sequence[Listed]) -> list[Trial]:
    return [Trial(pairs.tokenized(at), one.edits.filter(one.is_run)) for at, one in zip(numbers, listed, strict=True)]


def _listing(measure: Editing, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Callable[[int], Listed]:
    means = means_of(runner, pairs, (number for chunk in chunks for number in chunk), measure.averaged(pairs))
    known: dict[tuple[int, tuple[bool, ...]], Listed] = {}

    def listing(number: int) -> Listed:
        if means:  # such edits are too large to keep
            return measure.listed(pairs, number, means[pairs.layout[number]])
        shape = pairs.layout[number], tuple(map(int.__eq__, *pairs.tokenized(number).both))
        if shape not in known:
            if len(known) == _REMEMBERED:
                known.clear()
            known[shape] = measure.listed(pairs, number, None)
        return known[shape]

    return listing
