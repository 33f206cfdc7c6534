"""Checkpoints as training scripts leave them, the kernels that they load with, and the files that identify them."""

import hashlib
import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import bindlib
from bindlib.engine.failures import explaining
from bindlib.errors import BindlibError
from bindlib.running.random_model import random_network
from bindlib.store.specs import ModelSpec, digest
from bindlib.study.origins import origin_of
from tests.engine.families import EXACT
from tests.running.checkpoints import edit, is_same, load, network_of, refusal, save, save_adapter
from tests.running.checkpoints import own_hub as own_hub


def rename(folder, new_name):
    file = folder / "model.safetensors"
    save_file({new_name(name): value.clone() for name, value in load_file(file).items()}, file, {"format": "pt"})


def test_no_hub_kernels_are_loaded_unless_the_options_ask(monkeypatch):
    asked = []
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *__: asked.append(use))
    save("model")
    load("model")
    load("model", options={"use_kernels": True})
    assert asked == [False, True]


def test_mxfp4_weights_are_widened_where_their_kernels_could_be_fetched(monkeypatch):
    folder = save("model", network_of("gpt_oss", **EXACT["gpt_oss"] | {"intermediate_size": 32}))
    weights = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, _, outputs = weights.pop(name).shape
        weights[f"{name}_blocks"] = torch.full((experts, outputs, 1, 16), 0x22, dtype=torch.uint8)  # two ones a byte
        weights[f"{name}_scales"] = torch.full((experts, outputs, 1), 124, dtype=torch.uint8)  # 2⁻³
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    edit(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    monkeypatch.setattr(transformers.quantizers.quantizer_mxfp4, "is_triton_available", lambda *_: True)
    monkeypatch.setattr(transformers.quantizers.quantizer_mxfp4, "is_kernels_available", lambda *_: True)
    assert (load("model").blocks[0].mlp.experts.down_proj == 1 / 8).all()


def test_a_kernel_that_cannot_be_fetched_is_not_taken_for_the_models_own_code():
    with pytest.raises(BindlibError, match="cannot be loaded"), explaining(ModelSpec("model", "model")):
        raise ValueError("The kernel's publisher could not be verified. Set trust_remote_code=True to load it.")


@pytest.mark.parametrize(
    ("family", "old", "new"),
    [
        ("llama", "", "_orig_mod."),
        ("gpt2", "", "module."),
        ("mixtral", "", "module._orig_mod."),
        ("llama", "layers.1.", "layers.1._orig_mod."),
    ],
)
def test_weights_saved_from_a_compiled_or_distributed_model_load(family, old, new):
    network = network_of(family, **EXACT[family])
    rename(save("model", network), lambda name: name.replace(old, new, 1))
    assert is_same(load("model"), network)


def test_weights_of_unknown_names_are_shown_beside_those_that_are_missing():
    rename(save("model"), "student.{}".format)
    assert "such as student." in refusal("model")


@pytest.mark.filterwarnings("ignore:.*whole weights and an adapter")
def test_an_adapter_beside_whole_weights_goes_on_those_weights_which_are_checked():
    save("base")
    folder = save(save_adapter("both", "base"), random_network("tiny", seed=1))
    with pytest.warns(UserWarning, match="already include it"):
        assert is_same(load("both"), transformers.AutoModelForCausalLM.from_pretrained("both"))
    assert origin_of("both") == f"files:{digest(digests(folder))}"  # with its base, it named results of other weights
    edit(folder / "config.json", num_hidden_layers=5)
    assert "lacks" in refusal("both")


def test_a_config_that_asks_for_router_logits_runs_on_the_fast_engine():
    network = network_of("mixtral", **EXACT["mixtral"])
    save("plain", network)
    edit(save("asking", network) / "config.json", output_router_logits=True)
    plain, asking = (
        bindlib.patch_grid(bindlib.load_model(name, "completion"), layer=1, n_groups=3, replicates=1).patches["logits"]
        for name in ("plain", "asking")
    )
    assert plain.equals(asking)


def digests(folder):
    return {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir() if path.suffix != ".md"
    }


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_an_ordinary_folder_keeps_the_digest_that_its_stored_runs_have():
    folder = save("model", max_shard_size="200KB")
    expected = f"files:{digest(digests(folder))}"
    for name in ("model/checkpoint-1/model.safetensors", "model/optimizer.pt", "offload/index.json"):
        write(name, "not loaded")
    assert origin_of("model") == origin_of("model", options={"offload_folder": "offload", "variant": "a"}) == expected


INDEX = json.dumps({"weight_map": {"a": "shards/1.pt"}})


@pytest.mark.parametrize(
    ("loaded", "options", "others"),
    [
        ("model/step/model.safetensors", {"subfolder": "step"}, {}),
        ("model/step/shards/1.pt", {"subfolder": "step"}, {"model/step/model.safetensors.index.json": INDEX}),
        ("model/q4.gguf", {"gguf_file": "q4.gguf"}, {}),
        ("elsewhere/q4.gguf", {"gguf_file": "elsewhere/q4.gguf"}, {}),
        ("model/shards/1.pt", {"variant": "ema"}, {"model/model.safetensors.index.ema.json": INDEX}),
        ("lora/adapter_model.bin", {"adapter_kwargs": {"_adapter_model_path": "lora"}}, {}),
        ("model/lora/adapter_model.bin", {"adapter_kwargs": {"subfolder": "lora"}}, {}),
        ("model/additional_chat_templates/default.jinja", {}, {}),
        ("model/w/a.safetensors", {}, {"model/config.json": '{"transformers_weights": "w/a.safetensors"}'}),
        ("model/parts/mlp.py", {}, {"model/modeling.py": "from .parts.mlp import Mlp"}),
        ("model/tokenizer.model.v3", {}, {}),
    ],
)
def test_a_folders_digest_covers_every_file_that_is_loaded(loaded, options, others):
    for name, text in {"model/config.json": "{}", loaded: "one", **others}.items():
        write(name, text)
    before = origin_of("model", options=options)
    write(loaded, "two")
    assert origin_of("model", options=options) != before


def test_a_hub_models_origin_covers_local_files_that_its_options_name():
    options = {"gguf_file": "q4.gguf"}
    assert origin_of("org/model", options=options) == "org/model"
    write("q4.gguf", "one")
    assert origin_of("org/model", options=options) != "org/model"
    with pytest.raises(BindlibError, match="cannot be pinned"):
        origin_of("org/model", options={"adapter_kwargs": {"_adapter_model_path": "org/lora"}})
