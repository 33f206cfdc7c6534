"""Runs designs on one model, and computes only the replicates that are not stored yet."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from bindlib import __version__
from bindlib.designs import KINDS, draw_replicate
from bindlib.designs.builder import Dataset
from bindlib.designs.kind import Kind, Size
from bindlib.errors import BindlibError
from bindlib.running.progress import counted
from bindlib.store.layout import missing_replicates, replicate_file, run_folder
from bindlib.store.parquet import write_replicate
from bindlib.store.reuse import stored_as
from bindlib.store.schemas import Replicate
from bindlib.store.specs import (
    ENGINE_VERSION,
    FORMS,
    Design,
    ModelSpec,
    Prompting,
    RunSpec,
    Style,
    canonical,
    from_the_end,
)
from bindlib.tasks.task import Task
from bindlib.tasks.tokens import Tokenization

if TYPE_CHECKING:
    from bindlib.engine.model import Model
    from bindlib.study.config import ModelConfig

_LIBRARIES = ("torch", "transformers", "tokenizers", "accelerate", "numpy", "pyarrow")


@dataclass(frozen=True)
class Fetched:
    """What is known of a model before its weights are loaded."""

    commit: str | None
    n_layers: int
    n_heads: int
    tokenization: Tokenization
    width: int | None = None  # of the residual stream
    parameters: int | None = None  # of the decoder, less its embeddings
    untied: bool = False  # whether an adapter parts the head from the embedding


@dataclass(frozen=True)
class Runner:
    name: str
    spec: ModelSpec
    fetched: Fetched
    load: Callable[[], "Model"]  # called only if there is work, and again before each replicate is stored
    seed: int = 0
    results: Path | None = None  # where replicates are stored; None keeps them in memory
    batch_tokens: int | None = None
    beyond_context: bool = False
    clock: Callable[[float, float], None] = field(default=lambda *_: None)  # is told a replicate's tokens and seconds
    folders: set[str] = field(default_factory=set)  # of the runs asked for so far

    def dataset(
        self, task: Task, design: Design, prompting: Prompting, layer: int | None = None, kind: Kind | None = None
    ) -> Dataset:
        fetched, kind = self.fetched, kind or KINDS[design.kind]
        for asked in (layer or 0, *design.layers):
            if not 0 <= asked < fetched.n_layers:
                raise BindlibError(
                    f"layer is {asked}, but {self.name} has the layers 0 to {fetched.n_layers - 1}. Choose one."
                )
        if not kind.uses_offsets:
            prompting = Prompting(prompting.style, prompting.form, prompting.instruction)
        layer = layer if design.needs_layer or design.fine else None
        return Dataset(
            task, kind, design, prompting, fetched.tokenization, fetched.n_layers, fetched.n_heads, layer, self.seed
        )

    def is_begun(self, dataset: Dataset) -> bool:
        return self.results is not None and (self.results / run_folder(self.name, self.spec_of(dataset))).exists()

    def spec_of(self, dataset: Dataset) -> RunSpec:
        """If the same run is stored under a spec that is spelled otherwise, then that one."""
        task, design = dataset.task, dataset.design
        spec = RunSpec(
            self.spec,
            self.fetched.commit,
            task.name,
            task.words(design),
            design,
            dataset.prompting,
            dataset.layer,
            self.seed,
            (ENGINE_VERSION, dataset.kind.version),
            dataset.frame,
            self.fetched.untied,
        ).essential
        if self.results is None:
            return spec
        return stored_as(self.results / run_folder(self.name, spec), spec, partial(draw_replicate, dataset))

    def draw(self, dataset: Dataset, replicate: int) -> Replicate:
        drawn = draw_replicate(dataset, replicate)
        longest, limit = longest_prompt(drawn), dataset.tokenization.context_length
        if limit and longest > limit and not self.beyond_context:
            raise BindlibError(
                f"A prompt of {dataset.task.name} has {longest:,} tokens, but the context of {self.name} is "
                f"{limit:,}. Lower n_groups or filler_tokens, or set `beyond_context: true` for this model."
            )
        furthest = min(map(min, (dataset.prompting.offsets, *dataset.design.offsets)))
        if -furthest > (shortest := pc.min(pc.list_value_length(drawn.prompts["token_ids"])).as_py()):
            raise BindlibError(
                f"`offsets` holds {furthest}, which lies outside a prompt of {shortest} tokens. Choose a later token."
            )
        return drawn

    def run(self, dataset: Dataset, replicates: Sequence[int]) -> list[Path | Replicate]:
        if self.results is None:
            return [done for _, done in self._compute(dataset, replicates)]
        spec = self.spec_of(dataset)
        self.folders.add(str(run_folder(self.name, spec)))
        folder = self.results / run_folder(self.name, spec)
        if missing := missing_replicates(folder, replicates):
            with ThreadPoolExecutor(1) as writer:  # one replicate is written while the next is computed
                writing = writer.submit(lambda: None)
                for replicate, done in self._compute(dataset, missing):
                    writing.result()
                    writing = writer.submit(
                        write_replicate, replicate_file(folder, replicate), done, self.provenance(spec)
                    )
                writing.result()
        return [replicate_file(folder, replicate) for replicate in replicates]

    def _compute(self, dataset: Dataset, replicates: Sequence[int]) -> Iterator[tuple[int, Replicate]]:
        design = dataset.design
        what = f"{self.name}, {dataset.task.name}, {design.kind}, t_entity {design.t_entity}, n {design.n_groups}"
        fetched = self.fetched
        tokens = dataset.kind.cost(Size(design, dataset.task, fetched.n_layers, fetched.n_heads)).tokens
        return self.compute(partial(self.draw, dataset), replicates, what, "replicates", tokens)

    def compute(
        self, draw: Callable[[int], Replicate], numbers: Sequence[int], what: str, unit: str, tokens: float = 0
    ) -> Iterator[tuple[int, Replicate]]:
        """While one is computed, the next is drawn and planned. `tokens` is the estimated work of each."""
        first = draw(numbers[0])
        model = self.load()  # before the engine is imported, since it chooses the GPUs that torch may see
        from bindlib.engine.executor import Executor

        executor = Executor(model, self.batch_tokens)
        with ThreadPoolExecutor(1) as planner:
            upcoming = planner.submit(executor.prepare, first)
            for at, number in enumerate(counted(numbers, what, unit, as_bar=self.results is None)):
                started, prepared = time.monotonic(), upcoming.result()
                if at + 1 < len(numbers):
                    upcoming = planner.submit(lambda number: executor.prepare(draw(number)), numbers[at + 1])
                done = executor.run(prepared)
                if tokens:
                    self.clock(tokens, time.monotonic() - started)
                yield number, done

    def provenance(self, spec: object) -> dict[str, Any]:
        versions = {"bindlib": __version__} | {name: sys.modules[name].__version__ for name in _LIBRARIES}
        return {
            "spec": canonical(spec),
            "commit": self.fetched.commit,
            "versions": versions,
            "device": self.load().hardware,
        }


def longest_prompt(replicate: Replicate) -> int:
    return pc.max(pc.list_value_length(replicate.prompts["token_ids"])).as_py()


def promptings(settings: "ModelConfig", style: Style) -> list[Prompting]:
    """One per scored form that the settings leave open."""
    forms = FORMS if settings.form == "auto" else (settings.form,)
    return [Prompting(style, form, settings.instruction, from_the_end(settings.offsets)) for form in forms]
