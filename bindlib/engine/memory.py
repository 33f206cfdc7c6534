"""When memory runs out: free some and try again, or else say that this is what happened."""

import sys
from collections.abc import Callable
from typing import TypeVar

import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size

from bindlib.errors import BindlibError
from bindlib.store.specs import ModelSpec

Result = TypeVar("Result")

_SMALLEST_BATCH = 16
# The driver, cuBLAS, cuDNN and C++ allocate beside torch, and raise plain errors.
_SIGNS = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED", "bad_alloc", "Cannot allocate memory")


class OutOfMemory(BindlibError):
    """This says nothing about the model or the engine, so no trial may take it for a finding."""

    def __init__(self, spec: ModelSpec, when: str = "") -> None:
        super().__init__(f"{spec.source} runs out of memory{when}. Give it more memory or GPUs, or a smaller dtype.")


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or should_reduce_batch_size(error):
        return True
    return isinstance(error, RuntimeError | OSError) and any(sign in str(error) for sign in _SIGNS)


def retrying(spec: ModelSpec, work: Callable[[], Result]) -> Result:
    """For work of a fixed size. A second try may fit, since the other libraries cannot use what torch has cached."""
    try:
        return work()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    clear_device_cache(garbage_collection=True)  # only now has the error let go of the work's tensors
    try:
        return work()
    except Exception as error:
        if is_out_of_memory(error):
            raise OutOfMemory(spec) from error
        raise


def halving(spec: ModelSpec, batch_tokens: int, work: Callable[[int], Result]) -> Result:
    """For work in batches, whose size is halved until they fit."""
    while True:
        try:
            return work(batch_tokens)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if batch_tokens <= _SMALLEST_BATCH:
                raise OutOfMemory(spec, f" at {batch_tokens} tokens a batch") from error
        batch_tokens //= 2
        clear_device_cache(garbage_collection=True)
        print(f"Out of memory. Going on with {batch_tokens} tokens a batch.", file=sys.stderr)
