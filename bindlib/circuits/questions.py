"""A question about some pairs is answered in stages, each of which measures one thing on chunks of pairs.

The Python calls `answer` a question in memory. A study makes each stage a run, which is sharded and stored.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import polars as pl
import pyarrow as pa

from bindlib.circuits import metrics
from bindlib.circuits.trials import Tokenized, tokenized
from bindlib.designs.kind import Cost
from bindlib.designs.subject import Subject
from bindlib.errors import BindlibError
from bindlib.store.results import Tables
from bindlib.store.specs import digest
from bindlib.tasks.layouts import layouts_of
from bindlib.tasks.pairs import Form, Pair, in_pair

if TYPE_CHECKING:
    from bindlib.figures.chart import Chart
    from bindlib.running.runner import Runner

# Raise it with any measure's version, and when a stage is chosen otherwise. Rows that are still right are kept.
VERSION = 1
PAIRS_AT_ONCE = 16  # in a chunk, which is the unit of running and of storage
_CHARACTERS_PER_TOKEN = 4
_TEXTS = pl.Schema(
    dict.fromkeys(("original", "counterfactual"), pl.String())
    | dict.fromkeys(("answers", "wrong_answers"), pl.List(pl.String))
    | {"marks": pl.String()}
)

Chunk = Sequence[int]  # its pairs' numbers


@dataclass(frozen=True, eq=False)
class Pairs:
    """A user's pairs as one model reads them."""

    texts: Sequence[Pair]
    subject: Subject
    unseen: frozenset[int] = frozenset()  # pairs that have no part in any mean
    _tokenized: dict[int, Tokenized] = field(default_factory=dict, init=False)
    _blinded: dict[frozenset[int], "Pairs"] = field(default_factory=dict, init=False)

    def blind_to(self, unseen: frozenset[int]) -> "Pairs":
        if unseen == self.unseen:
            return self
        return self._blinded.setdefault(unseen, Pairs(self.texts, self.subject, unseen))

    def tokenized(self, number: int) -> Tokenized:
        if number not in self._tokenized:
            with in_pair(number):
                subject, pair = self.subject, self.texts[number]
                self._tokenized[number] = tokenized(pair, subject.fetched.tokenization, subject.beyond_context)
        return self._tokenized[number]

    @cached_property
    def layouts(self) -> pl.DataFrame:
        return pl.DataFrame(layouts_of(self.texts, self.subject.fetched.tokenization))

    @cached_property
    def layout(self) -> list[int]:
        """Of each pair."""
        return self.layouts.select("layout", "pair").explode("pair").drop_nulls().sort("pair")["layout"].to_list()

    @cached_property
    def members(self) -> list[list[int]]:
        """Of each layout, the pairs behind its means."""
        return [[at for at in numbers if at not in self.unseen] for numbers in self.layouts["pair"].to_list()]

    @property
    def sizes(self) -> tuple[int, int]:
        """The model's numbers of layers and of heads."""
        return self.subject.fetched.n_layers, self.subject.fetched.n_heads

    def require_layers(self, layers: Iterable[int], beyond: int = 0) -> None:
        count = self.sizes[0] + beyond
        if outside := [layer for layer in layers if not 0 <= layer < count]:
            raise BindlibError(f"`layers` holds {outside[0]}, but the model has the layers 0 to {count - 1}.")

    def key(self, chunk: Chunk, with_means: bool) -> object:
        """A chunk's texts and marks, and for each pair the counterfactuals behind its means."""
        means = [self._averaged[self.layout[at]] for at in chunk if with_means]
        return [(self.texts[at], self.texts[at].marks) for at in chunk], means

    @cached_property
    def _averaged(self) -> list[str]:
        return [digest([self.texts[at].counterfactual for at in numbers]) for numbers in self.members]

    def described(self, kind: str, score: str | None, **asked: str) -> Tables:
        """The tables that every answer has: what was asked, and the pairs, so that any row can be run again."""
        about = {"kind": kind, "model": self.subject.name, **asked}
        about |= {"metric": metrics.in_words(score, self.texts), "score": score} if score else {}
        texts = [
            (one.original, one.counterfactual, one.answers, one.wrong_answers, json.dumps(one.marks))
            for one in self.texts
        ]
        names = dict.fromkeys(name for one in self.texts for name in one.further if name != "pair")
        further = [pl.Series(name, [one.further.get(name) for one in self.texts], strict=False) for name in names]
        return {
            "about": pl.DataFrame(about),
            "texts": pl.DataFrame(texts, _TEXTS, orient="row"),
            "further": pl.DataFrame([pl.Series("pair", range(len(texts)), pl.Int32), *further]),
        }


def texts_in(table: pl.DataFrame) -> list[Pair]:
    """From an answer's table `texts`."""
    return [
        Pair(
            row["original"],
            row["counterfactual"],
            tuple(row["answers"]),
            json.loads(row.get("marks", "{}")),
            tuple(row.get("wrong_answers", ())),
        )
        for row in table.iter_rows(named=True)
    ]


class Measure(Protocol):
    """A frozen dataclass. Its fields and its `version` name the folder of its rows, so a default must never change."""

    @property
    def version(self) -> int: ...

    def key(self, pairs: Pairs, chunk: Chunk) -> object:
        """All else that determines a chunk's rows, apart from the model. Its digest names the chunk's file."""

    def rows(self, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Iterator[pa.Table]:
        """A table for each chunk, in whose column `pair` the chunk's own pairs count from 0."""


@dataclass(frozen=True)
class Stage:
    pairs: Sequence[int]
    measure: Measure | Callable[[Pairs, Sequence[pl.DataFrame]], Measure]  # or one chosen by the earlier stages' rows
    cost: Callable[[int, int], Cost]  # of all its chunks, for so many layers and heads; a guess that needs no tokenizer

    @property
    def chunks(self) -> list[Chunk]:
        return chunks_of(self.pairs)

    def measure_after(self, pairs: Pairs, earlier: Sequence[pl.DataFrame]) -> Measure:
        return self.measure(pairs, earlier) if callable(self.measure) else self.measure

    def joined(self, tables: Iterable[pa.Table]) -> pl.DataFrame:
        """The chunks' rows, with each pair's own number."""
        return pl.concat(
            (rows := pl.DataFrame(table)).with_columns(pair=pl.Series(chunk, dtype=pl.Int32).gather(rows["pair"]))
            for chunk, table in zip(self.chunks, tables, strict=True)
        )


class Question(Protocol):
    """A frozen dataclass of settings."""

    @property
    def form(self) -> Form: ...

    def check(self, pairs: Pairs) -> None:
        """Refuse whatever can be seen to be wrong without the weights."""

    def stages(self, texts: Sequence[Pair]) -> list[Stage]: ...

    def tables(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Tables:
        """From each stage's rows. The table `about` has one row, which says what was asked of which model."""

    def doubts(self, tables: Tables) -> list[str]:
        """Why the numbers may mean little."""

    def caption(self, texts: Sequence[Pair]) -> str: ...

    def chart(self, tables: Tables) -> "Chart": ...


def chunks_of(numbers: Sequence[int]) -> list[Chunk]:
    return [numbers[start : start + PAIRS_AT_ONCE] for start in range(0, len(numbers), PAIRS_AT_ONCE)]


def cost_of(texts: Sequence[Pair], rows: float, share: float, passes: float = 2) -> Cost:
    """Of so many rows for each pair, each that share of a whole pass, beside some whole `passes`."""
    length = sum(len(pair.original) for pair in texts) / len(texts) / _CHARACTERS_PER_TOKEN
    tokens = len(texts) * length * (passes + rows * share)
    return Cost(2 * len(texts), round(rows * len(texts)), tokens, length, False, floats=len(texts[0].scored))


def answer(question: Question, runner: "Runner", texts: Sequence[Pair]) -> Tables:
    question.check(pairs := Pairs(texts, runner))
    rows: list[pl.DataFrame] = []
    for stage in question.stages(texts):
        rows.append(stage.joined(stage.measure_after(pairs, rows).rows(runner, pairs, stage.chunks)))
    return question.tables(pairs, rows)
