"""Step into any family's attention, through the interfaces that transformers offers for it.

bindlib is registered there once, as an implementation of its own. It changes no other, so other models in the same
process are untouched, and what it does is chosen anew in each thread.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

Attend = Callable[..., tuple[Tensor, None]]


class MaskRule:
    """A block's mask as a rule on positions: causal, and within a window or chunk if it has one."""

    def __init__(self, **arguments: Any) -> None:
        self.arguments = arguments

    def allows(self, query: Tensor, key: Tensor) -> Tensor:
        device = self.arguments["device"]  # a rule may hold tensors of its own
        zero = torch.zeros((1,) * query.ndim, dtype=torch.long, device=device)
        return self.arguments["mask_function"](zero, zero, query.to(device), key.to(device)).to(query.device)

    def rows(self, start: int, stop: int) -> Tensor:
        """Some queries' part of the mask that transformers would have built."""
        return eager_mask(**self.arguments | {"q_offset": start, "q_length": stop - start})


class _EagerName(str):
    """It also equals "eager", since some families choose their path by the name, and that path is the reference."""

    def __eq__(self, other: object) -> bool:
        return other in ("eager", str(self))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


_NAME = "bindlib"
_ATTEND: ContextVar[Attend] = ContextVar("attend")
_MASK: ContextVar[Callable[..., Any]] = ContextVar("mask", default=eager_mask)

AttentionInterface.register(_NAME, lambda *given, **named: _ATTEND.get()(*given, **named))
AttentionMaskInterface.register(_NAME, lambda **named: _MASK.get()(**named))


def attending(configs: Sequence[Any], attend: Attend) -> AbstractContextManager[None]:
    """Let `attend` stand in for the eager attention of the model with these configs."""
    return _choosing(configs, _ATTEND, attend)


def masks_as_rules(configs: Sequence[Any]) -> AbstractContextManager[None]:
    """Give its blocks a `MaskRule`, where a mask would take memory in the square of the tokens."""
    return _choosing(configs, _MASK, MaskRule)


@contextmanager
def _choosing(configs: Sequence[Any], choice: ContextVar[Any], function: Callable[..., Any]) -> Iterator[None]:
    earlier, token = [config._attn_implementation_internal for config in configs], choice.set(function)
    try:
        for config in configs:
            config._attn_implementation_internal = _EagerName(_NAME)
        yield
    finally:
        choice.reset(token)
        for config, name in zip(configs, earlier, strict=True):
            config._attn_implementation_internal = name
