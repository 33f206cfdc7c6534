"""Turn what a model's own code and files raise into one sentence."""

from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten

from bindlib.errors import BindlibError
from bindlib.store.specs import ModelSpec

# What a block raises when it is given what it does not expect.
FAILURES = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def cause_of(error: Exception) -> str:
    return shorten(str(error) or type(error).__name__, 240).rstrip(".")


@contextmanager
def explaining(spec: ModelSpec, failure: str = "cannot be loaded") -> Iterator[None]:
    try:
        yield
    except BindlibError:
        raise
    except Exception as error:  # safetensors, tokenizers, PEFT and each quantizer raise errors of their own
        if not spec.trust_remote_code and "trust_remote_code" in str(error):
            remedy = "read it, then set `trust_remote_code: true` for this model"
            raise BindlibError(f"The model {spec.source} runs its own code: {remedy}.") from error
        raise BindlibError(
            f"The model {spec.source} {failure} ({cause_of(error)}): check its files and options."
        ) from error
