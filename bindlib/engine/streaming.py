"""Keep a model's matrices where they are stored, and bring each block's to the device as a pass reaches it.

A `Deferred` tensor has a weight's shape, dtype and device, and gets its values only when an operation uses it. So the
model's own code runs unchanged, and a gradient's graph holds no weight either.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from bindlib.errors import BindlibError

_ATEN = torch.ops.aten
_RELABELLING = (_ATEN.alias.default, _ATEN.detach.default, _ATEN._to_copy.default)
_REARRANGING = (_ATEN.cat.default, _ATEN.stack.default, _ATEN.clone.default)  # as when experts' matrices are joined
WIDENED_AT_ONCE = 2**22  # numbers of a matrix on a CPU; larger pieces would be new pages of memory each time


class Deferred(Tensor):
    fetch: Callable[[], Tensor]
    stored: Tensor | None  # on the host and in any dtype, if it differs in nothing else
    is_streamed: bool  # or else it is being loaded

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def like(
        form: Tensor,
        device: Any,
        fetch: Callable[[], Tensor],
        stored: Tensor | None = None,
        is_streamed: bool = False,
    ) -> "Deferred":
        tensor = Tensor._make_wrapper_subclass(Deferred, form.shape, form.stride(), dtype=form.dtype, device=device)
        tensor.fetch, tensor.stored, tensor.is_streamed = fetch, stored, is_streamed
        return tensor

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Deferred({list(self.shape)}, {self.dtype})"

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first = next(leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Deferred))

        def run(taken: Callable[[Deferred], Tensor] = lambda tensor: tensor.fetch()) -> Any:
            return func(*tree_map_only(Deferred, taken, args), **tree_map_only(Deferred, taken, kwargs or {}))

        if func._schema.is_mutable and isinstance(args[0], Deferred):
            raise BindlibError("This model changes its own weights, so they cannot be streamed. Set `stream: false`.")
        if first.stored is not None and _takes_rows(func, args) and first is args[0]:
            stored = first.stored
            return func(stored, *tree_map_only(Tensor, Tensor.cpu, args[1:])).to(first.device).to(first.dtype)
        if first.is_streamed:
            can_wait = func is _ATEN.detach.default or (func.is_view and torch.is_grad_enabled())
        else:
            can_wait = func.is_view or func in (*_RELABELLING, *_REARRANGING)
        if not can_wait or any(type(leaf) is Tensor for leaf in tree_leaves(args)):
            return run()
        named = {key: value for key, value in (kwargs or {}).items() if key != "device"}
        forms = func(*tree_map_only(Deferred, _without_values, args), **named)
        like = partial(Deferred.like, device=first.device, is_streamed=first.is_streamed)
        if isinstance(forms, Tensor):
            return like(forms, fetch=run, stored=first.stored if func in _RELABELLING else None)
        return [like(form, fetch=partial(lambda at: run()[at], at)) for at, form in enumerate(forms)]


def deferred(stored: Tensor) -> Deferred:
    return Deferred.like(stored, "cpu", lambda: stored, stored)


def is_widened_in_pieces(weight: Deferred, device: torch.device) -> bool:
    """A CPU takes many times longer to be given the pages for a large matrix than to fill them.

    So such a matrix is not fetched with its block. Its linear layer reads it where it is stored (`products.py`).
    """
    if device.type != "cpu" or weight.stored is None:
        return False
    is_narrow = weight.dtype == torch.float32 and weight.stored.dtype in (torch.bfloat16, torch.float16)
    return is_narrow and weight.ndim == 2 and weight.numel() > WIDENED_AT_ONCE


def _without_values(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _takes_rows(func: Any, args: Sequence[Any]) -> bool:
    """An embedding, or the head for a few tokens, then needs no more than those rows."""
    return func in (_ATEN.embedding.default, _ATEN.index.Tensor, _ATEN.index_select.default)


class Stream:
    """Holds one group of weights on the device. While a block's are in use, the next block's are fetched."""

    def __init__(self, groups: Sequence[Sequence[Deferred]], n_blocks: int, device: torch.device) -> None:
        """The blocks' groups come first."""
        self.groups, self.n_blocks, self.device = groups, n_blocks, device
        self.current: int | None = None
        self.fetched: dict[int, Future[list[Tensor]]] = {}
        self.worker = ThreadPoolExecutor(1)
        self.copying = torch.cuda.Stream(device) if device.type == "cuda" else None

    def weight(self, group: int, at: int) -> Tensor:
        if group != self.current:
            self._turn_to(group)
        try:
            weight = self.fetched[group].result()[at]
        except BaseException:  # such as running out of memory, after which a smaller batch tries again
            self.current, self.fetched = None, {}
            raise
        if self.copying:
            weight.record_stream(torch.cuda.current_stream(self.device))
        return weight

    def _turn_to(self, group: int) -> None:
        following = group - 1 if self.current == group + 1 else group + 1  # a gradient takes the blocks in reverse
        wanted = [group, following] if max(group, following) < self.n_blocks and following >= 0 else [group]
        for unwanted in self.fetched.keys() - wanted:
            self.fetched.pop(unwanted).cancel()
        if self.copying:  # the host could otherwise run many blocks ahead of the device
            self.copying.wait_stream(torch.cuda.current_stream(self.device))
        self.fetched |= {one: self.worker.submit(self._fetch, one) for one in wanted if one not in self.fetched}
        self.current = group

    def _fetch(self, group: int) -> list[Tensor]:
        """A weight travels in its stored dtype, and is widened on the device."""
        with torch.cuda.stream(self.copying) if self.copying else nullcontext():
            weights = [
                (one.fetch() if one.stored is None else one.stored).to(self.device).to(one.dtype)
                for one in self.groups[group]
            ]
        if self.copying:
            self.copying.synchronize()
        return weights


def stream_to(network: nn.Module, blocks: Sequence[nn.Module], device: torch.device) -> None:
    """Turn a network on the host into one on the device, whose matrices stay where they are."""
    held = [
        (module, name, tensor)
        for module in network.modules()
        for name, tensor in (*module._parameters.items(), *module._buffers.items())
        if tensor is not None
    ]
    matrices = {id(one): one for one in network.parameters() if one.ndim > 1 and one.is_floating_point()}
    placed: dict[int, Tensor] = {}
    for key, weight in list(matrices.items()):
        if isinstance(weight, Deferred) and is_widened_in_pieces(weight, device):
            placed[key] = Deferred.like(matrices.pop(key), device, weight.fetch, weight.stored, True)
    groups = [[matrices.pop(id(one)) for one in block.parameters() if id(one) in matrices] for block in blocks]
    groups += [[one] for one in matrices.values()]
    sources = [[one if isinstance(one, Deferred) else deferred(one.detach()) for one in group] for group in groups]
    stream = Stream(sources, len(blocks), device)
    for number, group in enumerate(groups):
        for at, (weight, source) in enumerate(zip(group, sources[number], strict=True)):
            stored = source.stored if number >= len(blocks) else None
            placed[id(weight)] = Deferred.like(source, device, partial(stream.weight, number, at), stored, True)
    for module, name, tensor in held:
        if id(tensor) not in placed:
            placed[id(tensor)] = (tensor.fetch() if isinstance(tensor, Deferred) else tensor).detach().to(device)
        if name in module._parameters and not isinstance(placed[id(tensor)], nn.Parameter):
            placed[id(tensor)] = nn.Parameter(placed[id(tensor)], requires_grad=False)
        setattr(module, name, placed[id(tensor)])
