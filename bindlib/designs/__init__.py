"""Counterfactual designs: each turns a task and a seed into a table of prompts and one of interventions."""

import json
from dataclasses import replace

from bindlib.designs import absent, observe, rebind
from bindlib.designs.builder import Builder, Dataset
from bindlib.store.schemas import Replicate

# The kinds that the gate or several experiments run.
KINDS = {kind.name: kind for kind in (observe.CLEAN, *rebind.rebinding(), absent.ABSENT)}


def draw_replicate(dataset: Dataset, replicate: int) -> Replicate:
    builder = Builder(dataset, replicate)
    drawn = dataset.kind.draw(builder)
    return drawn if isinstance(drawn, Replicate) else Replicate(builder.prompt_table(), drawn)


def seeded(dataset: Dataset) -> Dataset:
    """With only those settings in its seed that its design looks up, so that the others draw nothing anew."""

    def with_settings(settings: dict[str, object]) -> Dataset:
        return replace(dataset, design=replace(dataset.design, settings=json.dumps(settings, sort_keys=True)))

    builder = Builder(with_settings({}), 0)
    dataset.kind.draw(builder)
    given = json.loads(dataset.settings)
    return with_settings({key: value for key, value in given.items() if key in builder.settings.looked_up})
