"""The runs that localization and the gate make of their own accord."""

from dataclasses import replace

from bindlib.store.specs import COARSE_STEP, MIN_GROUPS, Design
from bindlib.study.config import GateConfig


def clean_design(gate: GateConfig, n_groups: int, t_entity: int) -> Design:
    return Design("clean", n_groups, t_entity, gate.contexts)


def sweep_designs(n_groups: int, t_entity: int, contexts: int) -> list[Design]:
    """The sweep that shows where retrieval begins, and one with a group fewer, for a pool with no word to spare.

    The pointer test has other conditions, and therefore other prompts.
    """
    sweep = Design("absent", n_groups, t_entity, contexts, layer_step=COARSE_STEP, fine=True, absent=("none", "target"))
    return [sweep, replace(sweep, n_groups=n_groups - 1)] if n_groups > MIN_GROUPS else [sweep]
