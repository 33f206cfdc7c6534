"""Counterfactual designs: each turns a task and a seed into a table of prompts and one of interventions."""

from bindlib.designs import absent, heads, knockout, observe, rebind, swaps
from bindlib.designs.builder import Builder, Dataset
from bindlib.designs.kind import Kind
from bindlib.store.schemas import Replicate

_MODULES = (observe, rebind, absent, swaps, knockout, heads)
KINDS = {kind.name: kind for module in _MODULES for kind in vars(module).values() if isinstance(kind, Kind)}


def draw_replicate(dataset: Dataset, replicate: int) -> Replicate:
    builder = Builder(dataset, replicate)
    patches = dataset.kind.draw(builder)
    return Replicate(builder.prompt_table(), patches)
