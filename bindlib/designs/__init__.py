"""Counterfactual designs: each turns a task and a seed into a table of prompts and one of interventions."""

from collections.abc import Callable

import pyarrow as pa

from bindlib.designs.absent import absent
from bindlib.designs.builder import Builder, Dataset
from bindlib.designs.heads import heads
from bindlib.designs.knockout import knockout
from bindlib.designs.observe import clean, states
from bindlib.designs.rebind import crossed, paired
from bindlib.designs.swaps import swaps
from bindlib.store.schemas import Replicate
from bindlib.store.specs import Kind

DESIGNS: dict[Kind, Callable[[Builder], pa.Table]] = {
    "clean": clean,
    "crossed": crossed,
    "paired": paired,
    "absent": absent,
    "swaps": swaps,
    "knockout": knockout,
    "states": states,
    "heads": heads,
}


def draw_replicate(dataset: Dataset, replicate: int) -> Replicate:
    builder = Builder(dataset, replicate)
    patches = DESIGNS[dataset.design.kind](builder)
    return Replicate(builder.prompt_table(), patches)
