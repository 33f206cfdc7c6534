"""What an analysis that uses the model is given: its tails, further runs, and a place for what it must not lose."""

import json
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from bindlib.store.layout import missing_files
from bindlib.store.parquet import open_table, write_table

if TYPE_CHECKING:
    from bindlib.engine.tail import Tail
    from bindlib.running.further import Further


class Tails:
    further: "Further"

    def __init__(self, load: Callable[[Sequence[int]], list["Tail"]], folder: Path) -> None:
        self._load, self._folder, self._calls = load, folder, count()

    def __call__(self, layers: Sequence[int]) -> list["Tail"]:
        return self._load(layers)

    def kept(self, compute: Callable[[], np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """What `compute` gives, or gave at the same call of a job that was killed. `rng` goes on as if it had run."""
        path = self._folder / f"{next(self._calls)}.parquet"
        if missing_files([path]):
            array = np.asarray(compute())
            state = json.dumps(rng.bit_generator.state)
            write_table(path, pa.table({"values": [array.ravel()], "shape": [array.shape], "rng": [state]}))
        stored = open_table(path).read()
        rng.bit_generator.state = json.loads(stored["rng"][0].as_py())
        return (
            stored["values"][0].values.to_numpy(zero_copy_only=False, writable=True).reshape(stored["shape"][0].as_py())
        )
