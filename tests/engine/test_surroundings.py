"""Neither scarce memory, nor Ctrl-C, nor torch's global settings change what the engine finds."""

from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
import torch

from bindlib.engine import arithmetic
from bindlib.engine.executor import Executor
from bindlib.engine.memory import OutOfMemory
from bindlib.engine.reference import continuations
from bindlib.engine.tail import Tail
from bindlib.errors import BindlibError
from bindlib.store.schemas import Replicate
from bindlib.store.specs import Design
from tests.engine.families import draw, execute, logits, model

GRID = Design("crossed", 3, 2, contexts=1)
SHORTAGES = [
    torch.OutOfMemoryError("Tried to allocate 2 GiB"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
    MemoryError(),
]


def patch(examined):
    return logits(execute(examined, draw(GRID)))


def train(examined):
    tail = Tail(examined, draw(GRID).prompts, [1])
    tail.check()
    states = torch.tensor(tail.states(1)[:2], requires_grad=True)
    tail.logits(1, states, np.arange(2), np.array([[5], [6]])).sum().backward()
    return states.grad.numpy()


def write(examined):
    prompts, patches = draw(GRID)
    return continuations(examined, Replicate(prompts, patches[:1]), 2)[0].numpy()


def watching(examined, visit):
    """`visit` is called in each pass through a block, and in each pass back."""

    def hook(_, __, output):
        visit()
        if output.requires_grad:
            output.register_hook(lambda _: visit())

    block = examined.blocks[2]
    return (block.input_layernorm if hasattr(block, "input_layernorm") else block.norm).register_forward_hook(hook)


def failing(examined, error, when):
    calls = count()

    def visit():
        if when(next(calls)):
            raise error

    return watching(examined, visit)


@pytest.mark.parametrize(
    ("work", "family", "dtype"),
    [
        (patch, "llama", "bfloat16"),
        (patch, "bloom", "float32"),
        (train, "llama", "float32"),
        (write, "llama", "float32"),
    ],
)
def test_wherever_memory_runs_out_it_is_named_or_outlasted_and_nothing_slow_is_chosen(work, family, dtype, monkeypatch):
    monkeypatch.setattr("bindlib.engine.memory.clear_device_cache", lambda **_: None)
    sound, calls = model(family, dtype=dtype), []
    with watching(sound, lambda: calls.append(1)):
        expected = work(sound)
    for at in sorted({*range(min(8, len(calls))), *range(len(calls))[-2:]}):
        examined, error = model(family, dtype=dtype), SHORTAGES[at % len(SHORTAGES)]
        with failing(examined, error, at.__le__), pytest.raises(OutOfMemory):
            work(examined)
        examined = model(family, dtype=dtype)
        with failing(examined, error, at.__eq__):
            np.testing.assert_allclose(work(examined), expected, atol=1e-4 if dtype == "float32" else 0.1)
        assert examined.findings.is_separable == sound.findings.is_separable
        assert examined.findings.skippable == sound.findings.skippable


def test_a_plan_that_ran_out_of_memory_is_not_run_again():
    runner, replicate = Executor(model("llama"), 256), draw(GRID)
    expected = logits(runner.run(replicate))
    with failing(runner.model, SHORTAGES[1], (1).__eq__):
        np.testing.assert_allclose(logits(runner.run(runner.prepare(replicate))), expected, atol=1e-4)


def test_ctrl_c_in_a_models_first_call_leaves_it_on_the_fast_path():
    examined = model("llama")
    with failing(examined, KeyboardInterrupt(), (0).__eq__), pytest.raises(KeyboardInterrupt):
        patch(examined)
    patch(examined)
    assert examined.findings.is_separable


def settings():
    backends = torch.backends
    parts = backends, backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
    return *(part.fp32_precision for part in parts), backends.cuda.cudnn_sdp_enabled()


@contextmanager
def by_the_older_switch():
    torch.set_float32_matmul_precision("medium")
    yield
    assert torch.get_float32_matmul_precision() == "medium"


@contextmanager
def for_all_backends():
    torch.backends.fp32_precision = "tf32"
    yield
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.mkldnn.conv.fp32_precision == "ieee"  # it still inherits


@contextmanager
def for_one_backend():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield


@pytest.mark.parametrize("lowered", [by_the_older_switch, for_all_backends, for_one_backend])
@pytest.mark.parametrize("work", [patch, train, write])
def test_a_model_runs_in_whole_float32_without_cudnns_attention_and_the_settings_come_back(work, lowered):
    examined, seen = model("llama"), set()

    def note():
        seen.add((*settings(), torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32))

    with arithmetic._whole_float32(), lowered(), watching(examined, note):  # the first undoes the second
        before = settings()
        work(examined)
        assert settings() == before
    assert seen == {(*["ieee"] * 5, False, False, False)}


def test_the_callers_autocast_changes_no_logit():
    examined = model("llama")
    expected = patch(examined)
    with torch.autocast(examined.device.type, torch.bfloat16):
        np.testing.assert_allclose(patch(examined), expected, atol=1e-5)


def test_products_that_are_rounded_whatever_torch_says_are_refused(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: torch.matmul(a.half().float(), b))
    with pytest.raises(BindlibError, match="NVIDIA_TF32_OVERRIDE"):
        model("llama")
