"""Faster linear layers on CPUs.

Torch gives float32 products to MKL, which on AMD's Zen 4 is slower than oneDNN, the other library that torch ships.
On Zen 3, which lacks AVX-512, the two are level. Half precision is many times slower than float32 on a processor that
has no instructions for it, so there each product is made in float32. So is that of a large streamed matrix which is
stored in half precision: either is widened a piece at a time.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from bindlib.engine.streaming import WIDENED_AT_ONCE, Deferred, is_widened_in_pieces

_LEAST_PRODUCT = 2**24  # multiplications; a round, untuned floor, since converting the tensors has a cost


def fast_products(device: torch.device) -> AbstractContextManager[Any]:
    applies = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return ThroughOneDNN() if applies and device.type == "cpu" else nullcontext()


class ThroughOneDNN(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is nn.functional.linear and not kwargs:
            inputs, weight, *bias = args
            weight = weight.fetch() if isinstance(weight, Deferred) and not inputs.requires_grad else weight
            if _suits(inputs, weight):
                return func(inputs.to_mkldnn(), weight, *bias).to_dense()
        return func(*args, **kwargs or {})


def _suits(inputs: Tensor, weight: Tensor) -> bool:
    """A quantized weight is a subclass, with a product of its own."""
    is_plain = type(weight) in (Tensor, nn.Parameter) and weight.ndim == 2 and weight.dtype == torch.float32
    return is_plain and inputs.numel() * len(weight) >= _LEAST_PRODUCT


class OnceIfAlike(TorchFunctionMode):
    """A linear layer whose tokens are all the same is computed for one of them."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        at = 1 if func is torch.addmm else 0
        is_linear = func in (nn.functional.linear, torch.addmm) and not kwargs and args[at].ndim > 1
        if is_linear and (args[at] == (first := args[at][..., :1, :])).all():
            return func(*args[:at], first, *args[at + 1 :]).expand(*args[at].shape[:-1], -1).contiguous()
        return func(*args, **kwargs or {})


def half_products(device: torch.device, dtype: str, is_streamed: bool) -> AbstractContextManager[Any]:
    widens = is_streamed if dtype == "float32" else not _is_native(dtype)
    return InFloat32() if device.type == "cpu" and widens else nullcontext()


@cache
def _is_native(dtype: str) -> bool:
    supports = {"bfloat16": "_is_mkldnn_bf16_supported", "float16": "_is_mkldnn_fp16_supported"}[dtype]
    return torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, supports)()


class InFloat32(TorchFunctionMode):
    """Torch's own half-precision products add up in float32 too, so only the order of the sums changes."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func not in (nn.functional.linear, torch.addmm) or kwargs:
            return func(*args, **kwargs or {})
        args = [
            one.stored if isinstance(one, Deferred) and is_widened_in_pieces(one, one.device) else one for one in args
        ]
        inputs, weight, *bias = (args[1], args[2].T, args[0]) if func is torch.addmm else args
        is_plain = type(weight) in (Tensor, nn.Parameter, Deferred) and weight.ndim == 2
        if not is_plain or weight.dtype not in (torch.bfloat16, torch.float16):
            return func(*args)
        if inputs.requires_grad:  # the graph would otherwise keep every matrix in float32
            return checkpoint(_widened_linear, inputs, weight.detach(), *bias, use_reentrant=False)
        return _widened_linear(inputs, weight.detach(), *bias)


def _widened_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    wide, rows = inputs.float(), max(1, WIDENED_AT_ONCE // weight.shape[1])
    outputs = torch.cat([nn.functional.linear(wide, part.float()) for part in weight.split(rows)], dim=-1)
    return (outputs if bias is None else outputs + bias).to(inputs.dtype)
