"""Read a model on any prompts, also under edits: its states at some sites, or what each layer would predict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import polars as pl
import pyarrow as pa

from bindlib.circuits import summary
from bindlib.circuits.means import means_of, record_of
from bindlib.circuits.questions import Chunk, Pairs, Stage, cost_of
from bindlib.circuits.trials import prompt_table, require_few_rows
from bindlib.designs.edits import Edits, Site
from bindlib.designs.placing import column_of
from bindlib.errors import BindlibError
from bindlib.store.results import Tables
from bindlib.store.schemas import PATCHES, Replicate, build_table
from bindlib.tasks.pairs import Form, Pair, in_pair

if TYPE_CHECKING:
    from bindlib.figures.chart import Chart
    from bindlib.running.runner import Runner

MAX_NUMBERS = 1_000_000_000  # of one recording, which is 4 GB

_FLOATS = pa.list_(pa.float32())
_TOKENS = {"pair": pa.int32(), "layer": pa.int32(), "position": pa.int32(), "token": pa.string()}
_RECORDED = pa.schema(_TOKENS | {"site": pa.string(), "head": pa.int32(), "values": _FLOATS, "number": pa.int32()})
_PREDICTED = pa.schema(
    _TOKENS
    | {"top_tokens": pa.list_(pa.string()), "top_probabilities": _FLOATS}
    | {"logits": _FLOATS, "probabilities": _FLOATS, "ranks": pa.list_(pa.int32())}  # of the answers' first tokens
)

States = list[tuple[list[int], np.ndarray]]  # of one prompt, for each site: its positions, and [position, width]


@dataclass(frozen=True)
class Recording:
    """A question of one stage, and that stage's measure. A row's `number` is that of its site."""

    sites: tuple[Site, ...]
    edits: Edits = field(default_factory=Edits)
    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if not self.sites:
            raise BindlibError('`sites` is empty. Give what to record, such as Site("residual", 6, positions="last").')

    @property
    def form(self) -> Form:
        return Form(False, False, "original")

    def check(self, pairs: Pairs) -> None:
        n_heads, width, numbers = pairs.sizes[1], pairs.subject.fetched.width or 1, 0
        for number, site, count in self.counts(pairs):
            whole = n_heads * len(pairs.tokenized(number).prompts.original) if site.name == "pattern" else width
            numbers += count * (whole * len(site.heads) // n_heads if site.heads else whole)
            if numbers > MAX_NUMBERS:
                raise BindlibError(
                    f"That makes at least {numbers:,} numbers, over the limit of {MAX_NUMBERS:,}. Take fewer prompts, "
                    "sites or positions."
                )

    def counts(self, pairs: Pairs) -> Iterator[tuple[int, Site, int]]:
        """Each prompt and site, with its number of positions. Whatever does not fit them is refused."""
        n_layers, n_heads = pairs.sizes
        self.edits.require_fit(n_layers, n_heads)
        for site in self.sites:  # the last block's output can be read as the input of one more
            site.require_fit(n_layers + (site.name == "residual"), n_heads)
        for number in range(len(pairs.texts)):
            prompts = pairs.tokenized(number).prompts
            with in_pair(number):
                for edit in self.edits.listed:
                    prompts.placed(edit, n_heads)
                counts = [(number, site, len(prompts.in_original(site.positions))) for site in self.sites]
            yield from counts

    def stages(self, texts: Sequence[Pair]) -> list[Stage]:
        return [Stage(range(len(texts)), self, lambda *_: cost_of(texts, len(self.sites), 0))]

    def key(self, pairs: Pairs, chunk: Chunk) -> object:
        return pairs.key(chunk, bool(self.edits.averaged))

    def states(self, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Iterator[list[States]]:
        """For each chunk and each of its prompts."""
        means = means_of(runner, pairs, (number for chunk in chunks for number in chunk), self.edits.averaged)

        def draw(at: int) -> Replicate:
            own, tables = list(map(pairs.tokenized, chunks[at])), []
            for index, (number, pair) in enumerate(zip(chunks[at], own, strict=True)):
                placed = [
                    pair.prompts.placed(edit, pairs.sizes[1], means.get(pairs.layout[number]))
                    for edit in self.edits.listed
                ]
                columns = {
                    "original_id": 2 * index,
                    "counterfactual_id": 2 * index + 1,
                    "edits": column_of([placed] * len(self.sites)),
                    "record": [record_of(site.name) for site in self.sites],
                    "read_layer": [site.layer for site in self.sites],
                    "read_positions": [pair.prompts.in_original(site.positions) for site in self.sites],
                }
                tables.append(build_table(PATCHES, len(self.sites), **columns))
            prompts = prompt_table([(ids, pair.steps[()]) for pair in own for ids in pair.both])
            return Replicate(prompts, pa.concat_tables(tables))

        for _, (_, done) in runner.compute(draw, range(len(chunks)), f"{runner.name}, states", "chunks"):
            read = [
                (positions, values.values.to_numpy().reshape(len(positions), -1))
                for positions, values in zip(done["read_positions"].to_pylist(), done["values"], strict=True)
            ]
            yield [read[start : start + len(self.sites)] for start in range(0, len(read), len(self.sites))]

    def rows(self, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Iterator[pa.Table]:
        for chunk, found in zip(chunks, self.states(runner, pairs, chunks), strict=True):
            yield pa.concat_tables(
                self._rows(pairs, index, chunk[index], number, *found[index][number])
                for index, number in product(range(len(chunk)), range(len(self.sites)))
            )

    def _rows(
        self, pairs: Pairs, index: int, pair: int, number: int, positions: list[int], states: np.ndarray
    ) -> pa.Table:
        """A pattern has a row for each head. Of any other site, the chosen heads are joined in one vector."""
        site, prompts, n_heads = self.sites[number], pairs.tokenized(pair).prompts, pairs.sizes[1]
        heads: list[int | None] = [site.heads[0] if len(site.heads) == 1 else None]
        if site.name == "pattern":
            heads = list(site.heads or range(n_heads))
        if site.heads:
            states = states.reshape(len(positions), n_heads, -1)[:, list(site.heads)]
        position = np.repeat(positions, len(heads))
        columns = {"pair": index, "layer": site.layer, "position": position, "site": site.kind, "number": number}
        tokens = prompts.tokenization.names([prompts.original[at] for at in position])
        values = states.reshape(len(position), -1)
        return build_table(
            _RECORDED, len(position), **columns, token=tokens, head=heads * len(positions), values=values
        )

    def tables(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Tables:
        recorded = rows[0].select("site", "layer", "head", "position", "token", "values", "number", prompt="pair")
        first = pairs.tokenized(0).prompts
        tokens = pl.DataFrame({"token": first.tokenization.names(first.original)})
        return {"rows": recorded.select("prompt", pl.exclude("prompt")), "tokens": tokens} | pairs.described(
            "record", None
        )

    def doubts(self, tables: Tables) -> list[str]:
        return []

    def caption(self, texts: Sequence[Pair]) -> str:
        return "The first prompt's attention patterns, and the length of its other states. The CSV holds all prompts'."

    def chart(self, tables: Tables) -> "Chart":
        from bindlib.circuits.plots import readings

        return readings.states_chart(tables)


@dataclass(frozen=True)
class Lens:
    """A question of one stage, and that stage's measure."""

    positions: str | tuple[int | str, ...] = (-1,)
    layers: tuple[int, ...] | None = None  # None is all, and then the last block's output
    top: int = 5
    edits: Edits = field(default_factory=Edits)
    version: ClassVar[int] = 1

    @property
    def form(self) -> Form:
        return Form(False, False, "original")

    def check(self, pairs: Pairs) -> None:
        pairs.require_layers(self.layers or (), beyond=1)
        require_few_rows(sum(count for _, _, count in self._recording(pairs).counts(pairs)))

    def stages(self, texts: Sequence[Pair]) -> list[Stage]:
        return [Stage(range(len(texts)), self, lambda layers, _: cost_of(texts, len(self.layers or range(layers)), 0))]

    def key(self, pairs: Pairs, chunk: Chunk) -> object:
        return pairs.key(chunk, bool(self.edits.averaged))

    def rows(self, runner: "Runner", pairs: Pairs, chunks: Sequence[Chunk]) -> Iterator[pa.Table]:
        model, recording = runner.load(), self._recording(pairs)  # loading chooses the GPUs that torch may see
        from bindlib.engine.lens import predictions

        for chunk, found in zip(chunks, recording.states(runner, pairs, chunks), strict=True):
            tables = []
            for index, (pair, states) in enumerate(zip(map(pairs.tokenized, chunk), found, strict=True)):
                names, positions = pair.prompts.tokenization.names, states[0][0] * len(states)
                scored = np.tile(np.array([answer[0] for answer in pair.answers], np.int64), (len(positions), 1))
                read = predictions(model, np.concatenate([vectors for _, vectors in states]), scored, self.top)
                columns: dict[str, Any] = read._asdict() | {
                    "top_tokens": list(map(names, read.top_tokens.tolist())),
                    "layer": np.repeat([site.layer for site in recording.sites], len(states[0][0])),
                    "position": positions,
                    "token": names([pair.prompts.original[at] for at in positions]),
                }
                tables.append(build_table(_PREDICTED, len(positions), pair=index, **columns))
            yield pa.concat_tables(tables)

    def tables(self, pairs: Pairs, rows: Sequence[pl.DataFrame]) -> Tables:
        """The summary is of each prompt's last chosen position."""
        has_answers = all(pair.answers for pair in pairs.texts)
        last = rows[0].filter(pl.col("position") == pl.max("position").over("pair"))
        share = pl.col("probabilities" if has_answers else "top_probabilities").list.first().cast(pl.Float64)
        means = summary.ratios(last, ["layer"], share, pl.lit(1)).with_columns(prompts=len(pairs.texts))
        what = "probability of the first answer" if has_answers else "probability of the likeliest token"
        tables = {
            "rows": rows[0].rename({"pair": "prompt"}),
            "summary": means.with_columns(pl.col("low", "high").clip(0, 1)),
        }
        return tables | pairs.described("lens", None, metric=what)

    def doubts(self, tables: Tables) -> list[str]:
        return []

    def caption(self, texts: Sequence[Pair]) -> str:
        return (
            "Each block's input, and the last block's output, is read through the model's own final norm and head. "
            "The band is the 95% interval over prompts."
        )

    def chart(self, tables: Tables) -> "Chart":
        from bindlib.circuits.plots import readings

        return readings.lens_chart(tables)

    def _recording(self, pairs: Pairs) -> Recording:
        positions = "all" if isinstance(self.positions, str) else self.positions
        layers = self.layers or range(pairs.sizes[0] + 1)
        return Recording(tuple(Site("residual", layer, None, positions) for layer in layers), self.edits)
