"""Faster linear layers on CPUs with AVX-512.

Torch gives float32 products to MKL, which on AMD's Zen 4 is slower than oneDNN, the other library that torch ships.
On Zen 3, which lacks AVX-512, the two are level.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_LEAST_PRODUCT = 2**24  # multiplications; a round, untuned floor, since converting the tensors has a cost


def fast_products(device: torch.device) -> AbstractContextManager[Any]:
    applies = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return ThroughOneDNN() if applies and device.type == "cpu" else nullcontext()


class ThroughOneDNN(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is nn.functional.linear and not kwargs and _suits(*args[:2]):
            return func(args[0].to_mkldnn(), *args[1:]).to_dense()
        return func(*args, **kwargs or {})


def _suits(inputs: Tensor, weight: Tensor) -> bool:
    """A quantized weight is a subclass, with a product of its own."""
    is_plain = type(weight) in (Tensor, nn.Parameter) and weight.ndim == 2 and weight.dtype == torch.float32
    return is_plain and inputs.numel() * len(weight) >= _LEAST_PRODUCT
