import pytest
import torch

from bindlib.engine.arithmetic import exact_arithmetic


@pytest.fixture(autouse=True)
def exact_oracles():
    """Some GPU images turn TF32 on, and the tests' own passes would then be the inexact side."""
    if not torch.cuda.is_available():
        yield
        return
    with exact_arithmetic(torch.device("cuda")):
        yield
