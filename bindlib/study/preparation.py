"""The runs that localization and the gate make of their own accord."""

from bindlib.store.specs import Design
from bindlib.study.config import GateConfig, LocalizationConfig

COPY_REPLICATES = 3


def clean_design(gate: GateConfig, n_groups: int, t_entity: int) -> Design:
    return Design("clean", n_groups, t_entity, gate.contexts)


def copy_design(gate: GateConfig, n_groups: int, t_entity: int) -> Design:
    """Measures how often an answer that is absent from the original is copied at ℓ."""
    return Design("absent", n_groups, t_entity, gate.contexts, absent=("target",))


def sweep_design(localization: LocalizationConfig, n_groups: int, t_entity: int) -> Design:
    return Design("crossed", n_groups, t_entity, localization.contexts, layer_step=1)
