"""Use a network that belongs to the caller, and give it back as it was."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any

import torch
from transformers import PreTrainedConfig

from bindlib.engine.arithmetic import Shared

_UNCOMPILED = Shared(lambda: torch.compiler.set_stance("force_eager"))


@contextmanager
def borrowed(network: Any) -> Iterator[None]:
    """Meanwhile it is plain torch code: no dropout, compilation or hub kernels, eager attention, and usual outputs."""
    with _UNCOMPILED(), ExitStack() as undo:
        for module in network.modules():
            undo.callback(setattr, module, "training", module.training)
            _set_kernels_aside(module, undo)
        network.eval()
        for config in configs_of(network):
            undo.callback(_restore, config, dict(vars(config)))
            config._attn_implementation_internal = "eager"  # the public setter would reach configs that are not saved
            plain_outputs(config)
        yield


def configs_of(network: Any) -> list[Any]:
    held = (getattr(module, "config", None) for module in network.modules())
    return list({id(config): config for config in held if isinstance(config, PreTrainedConfig)}.values())


def plain_outputs(config: Any) -> None:
    """A checkpoint may ask for others."""
    config.return_dict, config.output_hidden_states, config.output_attentions = True, False, False
    if getattr(config, "output_router_logits", False):
        config.output_router_logits = False


def _set_kernels_aside(module: Any, undo: ExitStack) -> None:
    """transformers' own switch would need the hub to bring them back, and would drop a `forward` of the caller's."""

    def swap(own: dict[str, Any], name: str, value: Any) -> None:
        undo.callback(own.__setitem__, name, own[name])
        own[name] = value

    if vars(module).get("_use_kernels"):  # otherwise `eval` fetches the kernels for inference
        swap(vars(module), "_use_kernels", False)
    for layer in (module, *vars(module).get("_kernel_funcs", {}).values()):
        own = vars(layer)
        name = "_old_forward" if "_hf_hook" in own else "forward"  # under a device map, accelerate wraps it
        if "_kernel_repo" in own and isinstance(own.get(name), MethodType) and own[name].__name__ == "forward":
            swap(own, name, MethodType(type(layer).forward, layer))


def _restore(config: Any, saved: dict[str, Any]) -> None:
    vars(config).clear()
    vars(config).update(saved)
