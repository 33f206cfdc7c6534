"""The runs that localization and the gate make of their own accord."""

from dataclasses import replace

from bindlib.store.specs import COARSE_STEP, FORMS, MIN_GROUPS, Design, Prompting, Style
from bindlib.study.config import GateConfig, ModelConfig


def promptings(settings: ModelConfig, style: Style) -> list[Prompting]:
    """One per scored form that the settings leave open. Until the gate has chosen others, the last token is patched."""
    forms = FORMS if settings.form == "auto" else (settings.form,)
    return [Prompting(style, form, settings.instruction, settings.given_offsets or (-1,)) for form in forms]


def clean_design(gate: GateConfig, n_groups: int, t_entity: int) -> Design:
    return Design("clean", n_groups, t_entity, gate.contexts)


def sweep_designs(n_groups: int, t_entity: int, contexts: int) -> list[Design]:
    """The sweep that shows where retrieval begins, and one with a group fewer, for a pool with no word to spare.

    The pointer test has other conditions, and therefore other prompts.
    """
    sweep = Design("absent", n_groups, t_entity, contexts, layer_step=COARSE_STEP, fine=True, absent=("none", "target"))
    return [sweep, replace(sweep, n_groups=n_groups - 1)] if n_groups > MIN_GROUPS else [sweep]


def ending_designs(n_groups: int, t_entity: int, contexts: int) -> tuple[Design, Design]:
    """The run in which endings of each length are tried, and the one that tests the chosen ending for retrieval."""
    return Design("crossed", n_groups, t_entity, contexts), Design(
        "absent", n_groups, t_entity, contexts, absent=("target",)
    )
