"""Read a run's prompts and patches as polars frames."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bindlib.errors import BindlibError
from bindlib.store.layout import replicate_file
from bindlib.store.links import Link
from bindlib.store.parquet import header_of, open_table, read_replicate
from bindlib.store.schemas import Replicate
from bindlib.store.specs import RunSpec, parse_run_spec


@dataclass(frozen=True, repr=False)
class Run:
    """The replicates of one spec, on disk or in memory."""

    spec: RunSpec
    sources: Sequence[Path | Replicate]
    _shared: dict[str, Any] = field(default_factory=dict, init=False, compare=False)  # among its analyses

    @property
    def settings(self) -> dict[str, Any]:
        """A plugin's own, as the config gives them."""
        return json.loads(self.spec.design.settings)

    def replicates(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Each replicate's prompts and patches in turn, so that memory does not grow with the run."""
        for source in self.sources:
            prompts, patches = self._read(source) if isinstance(source, Path) else source
            yield pl.DataFrame(prompts), pl.DataFrame(patches)

    @cached_property
    def prompts(self) -> pl.DataFrame:
        return pl.concat(prompts for prompts, _ in self.replicates())

    @cached_property
    def patches(self) -> pl.DataFrame:
        return pl.concat(patches for _, patches in self.replicates())

    def mean_probabilities(self) -> np.ndarray:
        """[i_p, i_l, i_r, answer]: softmax over the candidates, then the mean. NaN in a cell with no row."""
        self.require_grid()
        n = self.spec.design.n_groups
        total, count = np.zeros((n**3, n)), np.zeros((n**3, 1))
        for _, patches in self.replicates():
            cells = cells_of(patches, n)
            np.add.at(total, cells, softmax(as_matrix(patches["logits"])))
            np.add.at(count, cells, 1)
        return (total / np.where(count > 0, count, np.nan)).reshape(n, n, n, n)

    def require_grid(self) -> None:
        design = self.spec.design
        if design.kind not in ("crossed", "paired") or len(design.shifts) > 1 or not design.needs_layer or design.own:
            raise BindlibError("Mean probabilities need a grid at one layer: load the experiment 'grid'.")

    def _read(self, path: Path) -> Replicate:
        file = open_table(path)
        if (found := parse_run_spec(header_of(file)["spec"])).without_plugin != self.spec.without_plugin:
            raise BindlibError(
                f"{path} is of another spec or commit ({found.commit}) than its run ({self.spec.commit}). "
                "Delete it and run the workflow again."
            )
        return read_replicate(file)


def as_matrix(lists: pl.Series) -> np.ndarray:
    """A column of equally long lists as [row, item]."""
    return lists.list.to_array(len(lists[0])).to_numpy()


def cells_of(patches: pl.DataFrame, n: int) -> np.ndarray:
    """Each row's place in the flattened grid [i_p, i_l, i_r]."""
    return np.ravel_multi_index(tuple(patches[index].to_numpy() for index in ("i_p", "i_l", "i_r")), (n, n, n))


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return weights / weights.sum(axis=-1, keepdims=True)


def open_run(folder: Path, replicates: int) -> Run:
    return _opened([replicate_file(folder, replicate) for replicate in range(replicates)])


def open_linked(results: Path, record: dict[str, Any], replicates: int) -> Run:
    """From a link's record. A plugin's run has its settings as they are configured."""
    link = Link(**record)
    if len(files := link.paths(results, replicates)) < replicates:
        raise BindlibError(f"{link.folder} has {len(files)} of {replicates} replicates. Run the workflow again.")
    spec = _opened(files).spec
    return Run(replace(spec, design=replace(spec.design, settings=link.settings or spec.design.settings)), files)


def _opened(files: list[Path]) -> Run:
    return Run(parse_run_spec(header_of(open_table(files[0]))["spec"]), files)
