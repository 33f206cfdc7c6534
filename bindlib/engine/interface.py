"""Step into any family's attention, through the interfaces that transformers offers for it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS, eager_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS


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


def attending(attend: Callable[..., tuple[Tensor, None]]) -> AbstractContextManager[None]:
    """Let `attend` stand in for eager attention. The model stays on its eager path, which is the reference."""
    return _overriding(ALL_ATTENTION_FUNCTIONS, attend)


def masks_as_rules() -> AbstractContextManager[None]:
    """Give the blocks a `MaskRule`, where a mask would take memory in the square of the tokens."""
    return _overriding(ALL_MASK_ATTENTION_FUNCTIONS, MaskRule)


@contextmanager
def _overriding(interface: Any, function: Callable[..., Any]) -> Iterator[None]:
    interface["eager"] = function
    try:
        yield
    finally:
        del interface["eager"]
