"""Runs designs on one model, and computes only the replicates that are not stored yet."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bindlib import __version__
from bindlib.designs.builder import Dataset
from bindlib.designs.kind import Size
from bindlib.designs.placing import standing
from bindlib.designs.subject import Subject
from bindlib.running.progress import counted
from bindlib.store.layout import drawn_file, missing_files, run_folder
from bindlib.store.parquet import write_replicate
from bindlib.store.schemas import Replicate
from bindlib.store.specs import canonical
from bindlib.upgrade.replicates import upgrade_run

if TYPE_CHECKING:
    from bindlib.engine.model import Model

_LIBRARIES = ("torch", "transformers", "tokenizers", "accelerate", "numpy", "pyarrow")


@dataclass(frozen=True)
class Runner(Subject):
    load: Callable[[], "Model"]  # called only if there is work, and again before each replicate is stored
    _: KW_ONLY
    batch_tokens: int | None = None
    clock: Callable[[float, float], None] = field(default=lambda *_: None)  # is told a replicate's tokens and seconds
    folders: set[str] = field(default_factory=set)  # of the runs asked for so far

    def run(self, dataset: Dataset, replicates: Sequence[int]) -> Sequence[Path | Replicate]:
        if self.results is None:
            return [done for _, done in self._compute(dataset, replicates)]
        spec = self.spec_of(dataset)
        self.folders.add(str(run_folder(self.name, spec)))
        files = dict(zip(replicates, self.files(dataset, spec, replicates), strict=True))
        upgrade_run(self, dataset, files)
        absent = set(missing_files(list(files.values())))
        if missing := [replicate for replicate, path in files.items() if path in absent]:
            with ThreadPoolExecutor(1) as writer:  # one replicate is written while the next is computed
                writing = writer.submit(lambda: None)
                for replicate, done in self._compute(dataset, missing):
                    writing.result()
                    if dataset.kind.is_plugin:  # a file that it reads may have changed meanwhile
                        files[replicate] = drawn_file(self.folder(spec), replicate, done)
                    writing = writer.submit(write_replicate, files[replicate], done, self.provenance(spec))
                writing.result()
        return list(files.values())

    def _compute(self, dataset: Dataset, replicates: Sequence[int]) -> Iterator[tuple[int, Replicate]]:
        design = dataset.design
        what = f"{self.name}, {dataset.task.name}, {design.kind}, t_entity {design.t_entity}, n {design.n_groups}"
        fetched = self.fetched
        size = Size(design, dataset.task, fetched.n_layers, fetched.n_heads, offsets=dataset.prompting.offsets)
        draw, forms = partial(self.draw, dataset), dataset.lexicon.forms

        def executor(model: "Model") -> Any:
            from bindlib.engine.executor import Executor
            from bindlib.engine.lifts import LiftEstimator

            if dataset.is_estimated:
                return LiftEstimator(model, self.batch_tokens)
            return Executor(model, self.batch_tokens, forms, standing(dataset.standing.listed))

        return self.compute(draw, replicates, what, "replicates", dataset.kind.cost(size).tokens, executor)

    def compute(
        self,
        draw: Callable[[int], Replicate],
        numbers: Sequence[int],
        what: str,
        unit: str,
        tokens: float = 0,
        executing: Callable[["Model"], Any] | None = None,
    ) -> Iterator[tuple[int, Replicate]]:
        """While one is computed, the next is drawn and planned. `tokens` is the estimated work of each."""
        first = draw(numbers[0])
        model = self.load()  # before the engine is imported, since it chooses the GPUs that torch may see
        from bindlib.engine.executor import Executor, Prepared
        from bindlib.engine.sharing import count_to_share, parted

        executor = executing(model) if executing else Executor(model, self.batch_tokens)
        size = count_to_share(model, first)
        groups = [numbers[start : start + size] for start in range(0, len(numbers), size)]

        def prepare(group: Sequence[int]) -> tuple[list[Replicate], Prepared]:
            drawn = [first if number == numbers[0] else draw(number) for number in group]
            return drawn, executor.prepare(*drawn)

        with ThreadPoolExecutor(1) as planner:
            upcoming = planner.submit(prepare, groups[0])
            for at, group in enumerate(self.counted(groups, what, unit), 1):
                started, (drawn, prepared) = time.monotonic(), upcoming.result()
                if at < len(groups):
                    upcoming = planner.submit(prepare, groups[at])
                done = executor.run(prepared)
                if tokens:
                    self.clock(tokens * len(group), time.monotonic() - started)
                yield from zip(group, parted(done, drawn), strict=True)

    def counted(self, groups: Sequence[Sequence[int]], what: str, unit: str) -> Iterator[Sequence[int]]:
        return counted(groups, what, unit, as_bar=self.results is None)

    def provenance(self, spec: object) -> dict[str, Any]:
        versions = {"bindlib": __version__} | {name: sys.modules[name].__version__ for name in _LIBRARIES}
        return {
            "spec": canonical(spec),
            "commit": self.fetched.commit,
            "versions": versions,
            "device": self.load().hardware,
        }
