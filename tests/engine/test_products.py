import numpy as np
import pytest
import torch

from bindlib.engine import executor, products
from bindlib.store.specs import Design
from tests.engine.families import DEVICE, draw, execute, hook_loop, logits, model

pytestmark = pytest.mark.skipif(
    DEVICE != "cpu" or not torch.backends.mkldnn.is_available(), reason="needs oneDNN on a CPU"
)


@pytest.fixture
def converted(monkeypatch):
    """Sends products of any size to oneDNN, on any processor, and lists their inputs."""
    inputs, convert = [], torch.Tensor.to_mkldnn
    monkeypatch.setattr(products, "_LEAST_PRODUCT", 1)
    monkeypatch.setattr(executor, "fast_products", lambda _: products.ThroughOneDNN())
    monkeypatch.setattr(torch.Tensor, "to_mkldnn", lambda tensor: inputs.append(tensor) or convert(tensor))
    return inputs


@pytest.mark.parametrize("family", ["llama", "qwen2", "gemma2", "mixtral", "gpt_neox", "falcon", "opt"])
def test_products_through_onednn_give_the_logits_of_a_hook_loop(family, converted):
    examined, replicate, rows = model(family), draw(Design("crossed", 4, 2)), [0, 17, 63]
    ours = logits(execute(examined, replicate))[rows]
    assert converted
    assert np.abs(ours - hook_loop(examined, replicate, rows)).max() < 1e-4


def test_half_precision_and_weights_with_a_product_of_their_own_are_left_alone(converted):
    class Quantized(torch.Tensor):
        pass

    ones = torch.ones(4, 4)
    with products.ThroughOneDNN():
        torch.nn.functional.linear(ones.bfloat16(), ones.bfloat16())
        torch.nn.functional.linear(ones, ones.as_subclass(Quantized))
    assert not converted


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_products_made_in_float32_are_rounded_once_and_keep_their_gradient(monkeypatch, dtype):
    monkeypatch.setattr(products, "WIDENED_AT_ONCE", 100)
    torch.manual_seed(0)
    inputs, weight, bias = (torch.randn(shape).to(dtype) for shape in ((5, 32), (7, 32), (7,)))
    exact = (inputs.double() @ weight.double().T + bias.double()).to(dtype)
    with products.InFloat32():
        assert torch.equal(torch.addmm(bias, inputs, weight.T), exact)
        outputs = torch.nn.functional.linear(inputs.requires_grad_(), weight, bias)
    (slope,) = torch.autograd.grad(outputs.sum(), inputs)
    assert torch.equal(outputs, exact) and torch.equal(slope[0], weight.double().sum(0).to(dtype))
