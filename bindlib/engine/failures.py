"""Turn what a model's own code and files raise into one sentence."""

from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten

from bindlib.engine.memory import OutOfMemory, is_out_of_memory
from bindlib.errors import BindlibError
from bindlib.store.specs import ModelSpec

# What a block raises when it is given what it does not expect.
FAILURES = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class NotFinite(BindlibError):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(
            f"{spec.source} gives values that are not finite in {spec.dtype}. Set `dtype` to one with a wider range "
            "(bfloat16 or float32), or check its weights."
        )


def cause_of(error: Exception) -> str:
    return shorten(str(error) or type(error).__name__, 240).rstrip(".")


@contextmanager
def explaining(spec: ModelSpec, failure: str = "cannot be loaded") -> Iterator[None]:
    try:
        yield
    except BindlibError:
        raise
    except Exception as error:  # safetensors, tokenizers, PEFT and each quantizer raise errors of their own
        if is_out_of_memory(error):
            raise OutOfMemory(spec) from error
        # The library of hub kernels names `trust_remote_code` too, for a setting of its own.
        if not spec.trust_remote_code and "to allow custom code to be run" in str(error):
            remedy = "read it, then set `trust_remote_code: true` for this model"
            raise BindlibError(f"The model {spec.source} runs its own code: {remedy}.") from error
        raise BindlibError(
            f"The model {spec.source} {failure} ({cause_of(error)}): check its files and options."
        ) from error
