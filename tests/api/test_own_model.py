"""A model that the caller has loaded, compiled, given kernels or changed; and sites that hold the residual stream."""

from functools import cache
from types import MethodType

import numpy as np
import pytest
import torch
from transformers import PreTrainedModel

import bindlib
from bindlib.errors import BindlibError
from bindlib.running.evaluator import Evaluator
from bindlib.running.random_model import random_tokenizer
from tests.engine.families import network

PAIR = {"original": "The pen is in Box A, and the key", "counterfactual": "The pen is in Box B, and the key"}
PAIR |= {"answers": [" B", " A"]}
tokenizer = cache(random_tokenizer)
pytestmark = pytest.mark.filterwarnings("ignore:.*needs whole passes")


def lend(own, **settings):
    return bindlib.load_model(own, tokenizer=tokenizer(), **settings)


def scanned(model, site="module:mlp"):
    return np.array(bindlib.scan(model, [PAIR], site, "all").rows["logits"].to_list())


def compile_whole(own, backend):
    return torch.compile(own, backend=backend)


def compile_in_place(own, backend):
    for module in (own, *own.model.layers):
        module.compile(backend=backend)
    return own


def wrap_parts(own, backend):
    own.model.layers[0].mlp = torch.compile(own.model.layers[0].mlp, backend=backend)
    own.model.layers[1] = torch.compile(own.model.layers[1], backend=backend)
    own.lm_head = torch.compile(own.lm_head, backend=backend)
    return own


@pytest.mark.parametrize("way", [compile_whole, compile_in_place, wrap_parts])
def test_a_compiled_model_gives_the_plain_ones_logits_and_compiling_works_afterwards(way):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    compiled = way(network("llama"), backend)
    np.testing.assert_allclose(scanned(lend(compiled)), scanned(lend(network("llama"))), atol=1e-5)
    assert not graphs
    torch.compiler.reset()
    torch.compile(torch.nn.Tanh(), backend=backend)(torch.ones(2))
    assert graphs


def test_hub_kernels_are_set_aside_and_come_back_without_the_hub(monkeypatch):
    class Kernel:
        def forward(self, states):
            return states

    own = network("llama").train()
    own._use_kernels, norm = True, own.model.norm
    vars(norm).update(forward=(kernel := MethodType(Kernel.forward, norm)), _kernel_repo="org/kernel")
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda *_, **__: pytest.fail("the hub was asked"))
    np.testing.assert_allclose(scanned(lend(own)), scanned(lend(network("llama"))), atol=1e-5)
    assert norm.forward is kernel and own.use_kernels and own.training


def replace_a_submodule(own):
    own.model.layers[1].mlp = network("llama").model.layers[3].mlp


def replace_a_block(own):
    own.model.layers[1] = network("llama").model.layers[1]


def drop_a_block(own):
    del own.model.layers[-1]
    own.config.num_hidden_layers -= 1


def mix_tokens(own):
    own.model.layers[1].mlp.register_forward_hook(lambda _, __, output: output.cumsum(1))


@pytest.mark.parametrize("change", [replace_a_submodule, replace_a_block, drop_a_block, mix_tokens])
def test_a_model_that_was_changed_gives_what_it_would_if_loaded_anew(change):
    own = network("llama")
    scanned(model := lend(own))
    change(own)
    np.testing.assert_allclose(scanned(model), scanned(lend(own)), atol=1e-5)


def test_the_style_is_kept_until_the_model_or_its_tokenizer_changes(monkeypatch):
    own, words, choices = network("llama"), random_tokenizer(), []
    monkeypatch.setattr(Evaluator, "choose_style", lambda *_: choices.append(1) or ("paper", {}))
    model = bindlib.load_model(own, tokenizer=words)

    def prompt():
        return bindlib.patch_grid(model, layer=1, n_groups=3, replicates=1).prompts["text"][0]

    assert prompt() == prompt() and len(choices) == 1
    own.model.norm.weight.data *= 2
    assert "<|user|>" in prompt() and len(choices) == 2
    words.chat_template = words.chat_template.replace("<|{{ turn.role }}|>", "Human:")
    assert "Human:" in prompt()


@pytest.mark.parametrize(
    ("family", "outer", "last"),
    [("bloom", "mlp", "dense_4h_to_h"), ("bloom", "self_attention", "dense"), ("mpt", "ffn", "down_proj")],
)
def test_a_submodule_that_adds_the_residual_stream_has_only_its_own_part_patched(family, outer, last):
    model = lend(network(family))
    np.testing.assert_allclose(scanned(model, f"module:{outer}"), scanned(model, f"module:{outer}.{last}"), atol=1e-5)


class Adding(torch.nn.Module):
    """The second half of a block, with its addition inside."""

    def __init__(self, block):
        super().__init__()
        self.norm, self.mlp = block.post_attention_layernorm, block.mlp

    def forward(self, states, residual):
        return residual + self.mlp(self.norm(states))


def test_the_fast_engine_too_patches_only_a_submodules_own_part():
    def forward(block, states, **arguments):
        states = states + block.self_attn(hidden_states=block.input_layernorm(states), **arguments)[0]
        return block.half_block(states, residual=states)

    own = network("llama")
    for block in own.model.layers:
        block.half_block, block.forward = Adding(block), MethodType(forward, block)
    np.testing.assert_allclose(scanned(lend(own), "module:half_block"), scanned(lend(network("llama"))), atol=1e-5)


def test_a_submodule_whose_output_is_the_residual_stream_is_refused():
    with pytest.raises(BindlibError, match="gives the whole residual stream"):
        scanned(lend(network("opt", do_layer_norm_before=False)), "module:final_layer_norm")
