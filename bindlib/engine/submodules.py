"""Read and write the output of a block's submodule, as one vector for each token."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bindlib.engine.model import Model
from bindlib.errors import BindlibError

Edit = Callable[[Tensor], None]  # reads or changes a [token, …] tensor in place

_LENGTHS = (5, 7)  # of the two passes that show which axis counts tokens


@dataclass(frozen=True)
class Submodule:
    module: nn.Module
    axes: dict[int, int]  # each of its outputs that has an entry per token → the axis that counts them

    def editing(self, edit: Edit) -> AbstractContextManager[Any]:
        """Several outputs, such as a router's weights and its choices, are joined in one vector."""

        def hook(_: nn.Module, __: Any, output: Any) -> Any:
            outputs = _listed(output)
            parts = [outputs[at].movedim(axis, 0) for at, axis in self.axes.items()]
            edit(vectors := torch.cat([part.reshape(len(part), -1).float() for part in parts], dim=1))
            edited = vectors.split([part[0].numel() for part in parts], dim=1)
            for (at, axis), part, new in zip(self.axes.items(), parts, edited, strict=True):
                outputs[at] = torch.empty_like(part).copy_(new.reshape(part.shape)).movedim(0, axis)
            return tuple(outputs) if isinstance(output, tuple) else outputs[0]

        return self.module.register_forward_hook(hook)


def find_submodules(model: Model, name: str, layers: Iterable[int]) -> dict[int, Submodule]:
    """The submodule of this name in each of some blocks."""
    if missing := {
        layer: _named(model, layer, name) for layer in layers if (name, layer) not in model.findings.submodules
    }:
        shapes = [_output_shapes(model, missing, length) for length in _LENGTHS]
        for layer, module in missing.items():
            if not (axes := _token_axes(*(found[layer] for found in shapes))):
                raise BindlibError(
                    f"In block {layer} of {model.spec.source}, {name!r} does not run once and give a vector for each "
                    "token, so it cannot be patched. Choose the module that holds it."
                )
            model.findings.submodules[name, layer] = Submodule(module, axes)
    return {layer: model.findings.submodules[name, layer] for layer in layers}


def _named(model: Model, layer: int, name: str) -> nn.Module:
    inside = {path: module for path, module in model.blocks[layer].named_modules() if path}
    if name not in inside:
        others = [at for at, block in enumerate(model.blocks) if name and name in dict(block.named_modules())]
        listed = ", ".join(f"module:{path}" for path in inside if not any(map(str.isdigit, path.split("."))))
        raise BindlibError(
            f"Block {layer} of {model.spec.source} has no site {name!r}. "
            + (
                f"Set `layers` to those that do: {others}."
                if others
                else f"Choose residual, heads, attention, {listed}."
            )
        )
    return inside[name]


def _output_shapes(model: Model, modules: dict[int, nn.Module], length: int) -> dict[int, list[list[torch.Size]]]:
    """By block, call and output."""
    shapes: dict[int, list[list[torch.Size]]] = {layer: [] for layer in modules}
    with ExitStack() as hooks:
        for layer, module in modules.items():

            def watch(_: nn.Module, __: Any, output: Any, layer: int = layer) -> None:
                shapes[layer].append([getattr(item, "shape", torch.Size()) for item in _listed(output)])

            hooks.enter_context(module.register_forward_hook(watch))
        model.forward(torch.arange(length, device=model.device))
    return shapes


def _token_axes(short: list[list[torch.Size]], long: list[list[torch.Size]]) -> dict[int, int]:
    axes = {}
    for at, shapes in enumerate(zip(short[0], long[0], strict=True) if len(short) == len(long) == 1 else ()):
        grown = [(axis, sizes) for axis, sizes in enumerate(zip(*shapes, strict=True)) if sizes[0] != sizes[1]]
        if [sizes for _, sizes in grown] == [_LENGTHS]:
            axes[at] = grown[0][0]
    return axes


def _listed(output: Any) -> list[Any]:
    return list(output) if isinstance(output, tuple) else [output]
