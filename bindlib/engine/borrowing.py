"""Use a network that belongs to the caller, and give it back as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import PreTrainedConfig


@contextmanager
def borrowed(network: Any) -> Iterator[None]:
    """Meanwhile it has no dropout, takes its eager attention, and returns only its usual outputs."""
    modes = {module: module.training for module in network.modules()}
    held = (getattr(module, "config", None) for module in modes)
    configs = {id(config): (config, dict(vars(config))) for config in held if isinstance(config, PreTrainedConfig)}
    try:
        network.eval()
        for config, _ in configs.values():
            config._attn_implementation_internal = "eager"  # the public setter would reach configs that are not saved
            plain_outputs(config)
        yield
    finally:
        for module, training in modes.items():
            module.training = training
        for config, saved in configs.values():
            vars(config).clear()
            vars(config).update(saved)


def plain_outputs(config: Any) -> None:
    """A checkpoint may ask for others."""
    config.return_dict, config.output_hidden_states, config.output_attentions = True, False, False
