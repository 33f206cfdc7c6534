"""Read and write the output of a block's submodule, as one vector for each token."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bindlib.engine.memory import retrying
from bindlib.engine.model import Call, Model
from bindlib.errors import BindlibError, NoSuchSite

Touch = Callable[[Tensor], object]  # reads or changes a [token, …] tensor in place

_LENGTHS = (5, 7)  # of the two passes that show which axis counts tokens
_MLPS = ("mlp", "feed_forward", "ffn", "block_sparse_moe", "fc2")  # "mlp" stands for the first that a block has
_NO_CHANGE = 1e-4  # as a share of a block's input


@dataclass(frozen=True)
class Submodule:
    module: nn.Module
    axes: dict[int, int]  # each of its outputs that has an entry per token → the axis that counts them
    residual: int | str | None = None  # the place or name of the argument that it adds to its first output

    @contextmanager
    def editing(self, edit: Touch) -> Iterator[None]:
        """Several outputs, such as a router's weights and its choices, are joined in one vector.

        A module that adds the residual stream is given zeros for it, and the stream is added after the edit.
        """
        withheld: list[Tensor] = []

        def withhold(_: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
            given = _arguments(args, kwargs)
            withheld[:] = [given[self.residual]]
            given[self.residual] = torch.zeros_like(withheld[0])
            return tuple(given[at] for at in range(len(args))), {name: given[name] for name in kwargs}

        def hook(_: nn.Module, __: Any, output: Any) -> Any:
            outputs = _listed(output)
            parts = [outputs[at].movedim(axis, 0) for at, axis in self.axes.items()]
            edit(vectors := torch.cat([part.reshape(len(part), -1).float() for part in parts], dim=1))
            edited = vectors.split([part[0].numel() for part in parts], dim=1)
            for (at, axis), part, new in zip(self.axes.items(), parts, edited, strict=True):
                outputs[at] = torch.empty_like(part).copy_(new.reshape(part.shape)).movedim(0, axis)
            if withheld:
                outputs[0] = outputs[0] + withheld[0].to(outputs[0].device)
            return tuple(outputs) if isinstance(output, tuple) else outputs[0]

        with ExitStack() as hooks:
            if self.residual is not None:
                hooks.enter_context(self.module.register_forward_pre_hook(withhold, with_kwargs=True))
            hooks.enter_context(self.module.register_forward_hook(hook))
            yield


@dataclass(frozen=True)
class _Seen:
    """One call of a submodule, by its shapes."""

    arguments: dict[Any, torch.Size]
    outputs: list[torch.Size]


def find_submodules(model: Model, name: str, layers: Iterable[int]) -> dict[int, Submodule]:
    """The submodule of this name in each of some blocks."""
    if missing := {
        layer: _named(model, layer, name) for layer in layers if (name, layer) not in model.findings.submodules
    }:
        retrying(model.spec, partial(_examine, model, name, missing))
    return {layer: model.findings.submodules[name, layer] for layer in layers}


@torch.no_grad()
def _examine(model: Model, name: str, modules: dict[int, nn.Module]) -> None:
    (short, _), (long, calls) = (_watch(model, modules, length) for length in _LENGTHS)
    for layer, module in modules.items():
        where = f"In block {layer} of {model.spec.source}, {name!r}"
        if not (axes := _token_axes(short[layer], long[layer])):
            raise BindlibError(
                f"{where} does not run once and give a vector for each token, so it cannot be patched. Choose the "
                "module that holds it."
            )
        if not (found := _own_part(model, layer, calls[layer], Submodule(module, axes), long[layer][0])):
            raise BindlibError(
                f"{where} gives the whole residual stream, so a patch there would seem to restore everything. Choose "
                "a module that adds to the stream, or the site `residual`."
            )
        model.findings.submodules[name, layer] = found


def _own_part(model: Model, layer: int, call: Call, whole: Submodule, seen: _Seen) -> Submodule | None:
    """The submodule without the residual stream, or None if its output cannot be parted from that."""
    hidden = call.hidden[0]

    def run(submodule: Submodule, edit: Touch, states: Tensor) -> Tensor:
        with submodule.editing(edit):
            return model.run_block(layer, call, states.clone()).float()

    def is_same(one: Tensor, other: Tensor) -> bool:
        return bool((one - other).norm() <= _NO_CHANGE * float(hidden.float().norm()))

    def trial(submodule: Submodule) -> tuple[Tensor, Tensor, bool]:
        """The block's output; the submodule's; and whether, with that held, the block ignores its input."""
        taken: list[Tensor] = []
        output = run(submodule, taken.append, hidden)

        def hold(vectors: Tensor) -> None:
            vectors.copy_(taken[0])

        return output, taken[0], is_same(run(submodule, hold, -hidden), output)

    expected, _, carries_stream = trial(whole)
    if not carries_stream:
        return whole
    for argument in (argument for argument, shape in seen.arguments.items() if shape == seen.outputs[0]):
        output, own, carries_stream = trial(part := replace(whole, residual=argument))
        if own.any() and not carries_stream and is_same(output, expected):
            return part
    return None


def _named(model: Model, layer: int, name: str) -> nn.Module:
    if name not in (inside := _inside(model.blocks[layer])):
        others = [at for at, block in enumerate(model.blocks) if name in _inside(block)]
        listed = ", ".join(f"module:{path}" for path in inside if not any(map(str.isdigit, path.split("."))))
        raise NoSuchSite(
            f"Block {layer} of {model.spec.source} has no site {name!r}. "
            + (
                f"Set `layers` to those that do: {others}."
                if others
                else f"Choose residual, heads, attention, query, key, value, pattern, {listed}."
            )
        )
    return inside[name]


def _inside(block: nn.Module) -> dict[str, nn.Module]:
    """By the names that they have when nothing is compiled."""
    named = ((path.replace("_orig_mod.", ""), module) for path, module in block.named_modules())
    inside = {path: module for path, module in named if path and not path.endswith("_orig_mod")}
    if mlp := next((name for name in _MLPS if name in inside), None):
        inside["mlp"] = inside[mlp]
    return inside


def _watch(model: Model, modules: dict[int, nn.Module], length: int) -> tuple[dict[int, list[_Seen]], dict[int, Call]]:
    """By block: the calls of its submodule, and its own call."""
    seen: dict[int, list[_Seen]] = {layer: [] for layer in modules}
    calls: dict[int, Call] = {}

    def shape(value: Any) -> torch.Size:
        return getattr(value, "shape", torch.Size())

    def enter(layer: int, _: nn.Module, args: tuple, kwargs: dict) -> None:
        call = Call(args, kwargs)
        calls[layer] = call.given(call.hidden.clone())

    def leave(layer: int, _: nn.Module, args: tuple, kwargs: dict, output: Any) -> None:
        arguments = {key: shape(value) for key, value in _arguments(args, kwargs).items()}
        seen[layer].append(_Seen(arguments, list(map(shape, _listed(output)))))

    with ExitStack() as hooks:
        for layer, module in modules.items():
            hooks.enter_context(model.blocks[layer].register_forward_pre_hook(partial(enter, layer), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(leave, layer), with_kwargs=True))
        model.forward(torch.arange(length, device=model.device))
    return seen, calls


def _token_axes(short: list[_Seen], long: list[_Seen]) -> dict[int, int]:
    if not len(short) == len(long) == 1:
        return {}
    axes = {}
    for at, shapes in enumerate(zip(short[0].outputs, long[0].outputs, strict=True)):
        grown = [(axis, sizes) for axis, sizes in enumerate(zip(*shapes, strict=True)) if sizes[0] != sizes[1]]
        if [sizes for _, sizes in grown] == [_LENGTHS]:
            axes[at] = grown[0][0]
    return axes


def _arguments(args: tuple, kwargs: dict) -> dict[Any, Any]:
    """By place or by name."""
    return dict(enumerate(args)) | kwargs


def _listed(output: Any) -> list[Any]:
    return list(output) if isinstance(output, tuple) else [output]
