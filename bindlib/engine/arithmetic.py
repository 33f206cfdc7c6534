"""Choose torch's arithmetic while a model runs, whatever the environment or the caller has chosen."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bindlib.errors import BindlibError

# cuDNN's attention is left out, since it plans anew for each shape, and tiles have dozens of shapes.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# Each setting of float32's precision, after the one that it inherits from. Not all have a public setter.
_PRECISIONS = [
    ("generic", "all"),
    *((backend, operation) for backend in ("cuda", "mkldnn") for operation in ("all", "matmul", "conv", "rnn")),
]


class Shared:
    """A setting of the whole process. It holds from the first thread that enters to the last that leaves."""

    def __init__(self, setting: Callable[[], Any]) -> None:
        self._setting, self._undo, self._users, self._lock = setting, ExitStack(), 0, Lock()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._setting())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """Meanwhile float32 is rounded neither to TF32 nor to half precision, and attention takes known kernels."""
    with _WHOLE_FLOAT32(), _KNOWN_KERNELS(), torch.autocast(device.type, enabled=False):
        yield


def require_whole_float32(device: torch.device) -> None:
    """The libraries under torch read variables of their own, which no setting of torch overrules."""
    fine = torch.full((256, 256), 1 + 2**-13, dtype=torch.float32, device=device)  # TF32 rounds this to 1
    if not torch.allclose(fine @ torch.eye(len(fine)).to(fine), fine, rtol=0, atol=2**-15):
        raise BindlibError(
            f"Products of float32 are rounded to a lower precision on {device}. Unset NVIDIA_TF32_OVERRIDE and "
            "ONEDNN_DEFAULT_FPMATH_MODE, and start again."
        )


@contextmanager
def _whole_float32() -> Iterator[None]:
    """Torch has older switches beside these settings, and raises an error where the two disagree."""
    get, put = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:
        for setting in _PRECISIONS:  # a setting shows its own value only while those above it have none
            undo.callback(put, *setting, get(*setting))
            put(*setting, "none")
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        undo.callback(setattr, cudnn, "allow_tf32", _cudnn_switch())
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        put("generic", "all", "ieee")
        yield


def _cudnn_switch() -> bool:
    """Once the newer settings are cleared, reading the switch fails exactly if it is on."""
    try:
        return torch.backends.cudnn.allow_tf32
    except RuntimeError:
        return True


_WHOLE_FLOAT32 = Shared(_whole_float32)
_KNOWN_KERNELS = Shared(lambda: sdpa_kernel(_ATTENTION))
