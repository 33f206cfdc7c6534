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
from bindlib.designs import draw_replicate
from bindlib.designs.builder import Dataset
from bindlib.errors import BindlibError
from bindlib.store.layout import missing_replicates, replicate_file, run_folder
from bindlib.store.parquet import write_replicate
from bindlib.store.reuse import stored_as
from bindlib.store.schemas import Replicate
from bindlib.store.specs import (
    DESIGN_VERSIONS,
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
from bindlib.study.config import ModelConfig
from bindlib.tasks.task import Task
from bindlib.tasks.tokens import Tokenization

if TYPE_CHECKING:
    from bindlib.engine.model import Model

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
    folders: set[str] = field(default_factory=set)  # of the runs asked for so far

    def dataset(self, task: Task, design: Design, prompting: Prompting, layer: int | None = None) -> Dataset:
        fetched = self.fetched
        for asked in (layer or 0, *design.layers):
            if not 0 <= asked < fetched.n_layers:
                raise BindlibError(
                    f"layer is {asked}, but {self.name} has the layers 0 to {fetched.n_layers - 1}. Choose one."
                )
        if design.kind not in ("crossed", "paired", "absent"):  # the others have no use for offsets
            prompting = Prompting(prompting.style, prompting.form, prompting.instruction)
        layer = layer if design.needs_layer else None
        return Dataset(
            task, design, prompting, fetched.tokenization, fetched.n_layers, fetched.n_heads, layer, self.seed
        )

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
            (ENGINE_VERSION, DESIGN_VERSIONS[design.kind]),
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
                        write_replicate, replicate_file(folder, replicate), done, self._provenance(spec)
                    )
                writing.result()
        return [replicate_file(folder, replicate) for replicate in replicates]

    def _compute(self, dataset: Dataset, replicates: Sequence[int]) -> Iterator[tuple[int, Replicate]]:
        with ThreadPoolExecutor(1) as drawer:  # and the next one is drawn meanwhile
            upcoming = drawer.submit(self.draw, dataset, replicates[0])
            model = self.load()  # first, since it chooses the GPUs that torch may see
            from bindlib.engine.executor import Executor

            executor, started = Executor(model, self.batch_tokens), time.monotonic()
            for count, replicate in enumerate(replicates, 1):
                drawn = upcoming.result()
                if count < len(replicates):
                    upcoming = drawer.submit(self.draw, dataset, replicates[count])
                yield replicate, executor.run(drawn)
                self._show_progress(dataset, count, len(replicates), time.monotonic() - started)

    def _show_progress(self, dataset: Dataset, done: int, total: int, seconds: float) -> None:
        """Whole lines, which read as well in a cluster's log as in a terminal."""
        design = dataset.design
        what = f"{self.name}, {dataset.task.name}, {design.kind}, t_entity {design.t_entity}, n {design.n_groups}"
        left = f", about {seconds / done * (total - done):.0f} s left" if done < total else ""
        print(f"{what}: {done} of {total} replicates in {seconds:.0f} s{left}", file=sys.stderr, flush=True)

    def _provenance(self, spec: RunSpec) -> dict[str, Any]:
        versions = {"bindlib": __version__} | {name: sys.modules[name].__version__ for name in _LIBRARIES}
        return {
            "spec": canonical(spec),
            "commit": spec.commit,
            "versions": versions,
            "device": self.load().hardware,
        }


def longest_prompt(replicate: Replicate) -> int:
    return pc.max(pc.list_value_length(replicate.prompts["token_ids"])).as_py()


def promptings(settings: ModelConfig, style: Style) -> list[Prompting]:
    """One per scored form that the settings leave open."""
    forms = FORMS if settings.form == "auto" else (settings.form,)
    return [Prompting(style, form, settings.instruction, from_the_end(settings.offsets)) for form in forms]
