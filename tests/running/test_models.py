import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import bindlib
from bindlib.errors import BindlibError
from bindlib.rules.pages import results_for
from bindlib.running import models
from bindlib.running.random_model import random_network
from bindlib.store.specs import Design, digest
from bindlib.study.origins import origin_of
from tests.engine.families import COMMON, EXACT, STEPPED, draw, execute, hook_loop, logits
from tests.rules.built import SIZES, TINY, build, study_of
from tests.running.checkpoints import (
    edit,
    is_same,
    load,
    network_of,
    refusal,
    save,
    spec_of,
)
from tests.running.checkpoints import own_hub as own_hub


def test_a_folder_is_known_by_its_files_and_not_its_place(hub):
    folder = save("my model")
    origin = origin_of(str(folder))
    assert is_same(load("my model"), random_network("tiny")) and not hub.requests
    assert origin_of(str(folder.rename("moved"))) == origin
    assert origin_of(str(save("moved", random_network("tiny", seed=1)))) != origin


VISION = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
VISION |= {"num_hidden_layers": COMMON["num_hidden_layers"]}  # a list of blocks as long as the decoder's
ADAPTING = {"vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16}


@pytest.mark.parametrize(
    ("family", "text", "vision"),
    [("gemma3", "gemma3_text", {}), ("llava", "llama", {}), ("llama4", "llama4_text", ADAPTING)],
)
def test_the_decoder_of_a_multimodal_checkpoint_is_patched_exactly(family, text, vision):
    torch.manual_seed(0)
    parts = {"text_config": COMMON | EXACT[text] | {"model_type": text}, "vision_config": VISION | vision}
    config = transformers.AutoConfig.for_model(family, **parts, initializer_range=0.2)
    network = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    save("seeing", network)
    model, replicate = load("seeing"), draw(Design("crossed", 3, 2))
    assert is_same(model, network)
    ours = logits(execute(model, replicate))[:9]
    assert np.abs(ours - hook_loop(model, replicate, np.arange(9))).max() < 1e-4 and ours.std(axis=0).min() > 0.01


def test_options_reach_transformers_and_enter_the_spec():
    save("tiny")
    options = {"rms_norm_eps": 0.5, "max_position_embeddings": 99}
    assert not is_same(load("tiny", options=options), random_network("tiny"))
    assert models.describe(spec_of("tiny", options=options)).tokenization.context_length == 99
    assert digest(spec_of("tiny", options=options)) != digest(spec_of("tiny"))
    assert "no_such_option" in refusal("tiny", options={"no_such_option": 1})


def test_a_quantization_reaches_its_quantizer(monkeypatch):
    def lacking(quantizer, *_, **__):
        raise ImportError(f"Install the library\nfor {quantizer.quantization_config.bnb_4bit_quant_type}")

    monkeypatch.setattr(transformers.quantizers.auto.Bnb4BitHfQuantizer, "validate_environment", lacking)
    save("tiny")
    quantization = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    assert "Install the library for nf4" in refusal("tiny", options={"quantization_config": quantization})


OWN_CODE = """
import pathlib
import transformers

pathlib.Path("ran").touch()

class OwnConfig(transformers.LlamaConfig):
    model_type = "own"

class OwnModel(transformers.LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_a_models_own_code_runs_only_on_request(monkeypatch, tmp_path):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    (save("own") / "own.py").write_text(OWN_CODE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    edit(Path("own", "config.json"), model_type="own", auto_map=classes)
    assert "trust_remote_code: true" in refusal("own") and not Path("ran").exists()
    assert is_same(load("own", trust_remote_code=True), random_network("tiny")) and Path("ran").exists()


@pytest.mark.parametrize("family", ["bert", "t5"])
def test_an_encoder_is_refused(family):
    transformers.AutoConfig.for_model(family).save_pretrained(save("encoder"))
    assert "decoder-only" in refusal("encoder")


def test_a_checkpoint_that_is_not_whole_is_refused():
    save("headless", random_network("tiny").model)
    assert "lm_head.weight" in refusal("headless")
    next(save("sharded", max_shard_size="600KB").glob("model-00002*")).unlink()
    assert "lacks files of weights" in refusal("sharded")
    (save("cut") / "model.safetensors").write_bytes(b"cut short")
    assert "cannot be loaded" in refusal("cut")
    for path in save("mute").glob("tokenizer*"):
        path.unlink()
    assert "tokenizer" in refusal("mute")


@pytest.mark.parametrize("options", [{}, {"ignore_mismatched_sizes": True}])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"vocab_size": 4104}, "lm_head.weight as [4096, 32]"),
        ({"intermediate_size": 32}, "model.layers.0.mlp"),
        ({"num_hidden_layers": 3}, "unused, such as model.layers.3"),
        ({"num_hidden_layers": 5}, "such as model.layers.4"),
    ],
)
def test_a_config_that_does_not_fit_the_weights_is_refused_by_the_weight(change, named, options):
    edit(save("odd") / "config.json", **change)
    assert named in refusal("odd", options=options)


def test_a_stored_mask_is_no_unused_weight():
    network = random_network("tiny")
    save("old", state_dict=network.state_dict() | {"model.layers.0.attention.masked_bias": torch.tensor(-1e9)})
    assert is_same(load("old"), network)


def test_a_revision_of_a_folder_is_refused():
    save("clone")
    assert "`revision` is 'step1000'" in refusal("clone", revision="step1000")


def test_a_tokenizer_that_is_missing_or_not_the_models_is_refused():
    network_of("qwen2").save_pretrained("bare")
    assert "no tokenizer" in refusal("bare")
    save("small", network_of(vocab_size=300))
    assert "the model has only 300" in refusal("small")


def test_weights_that_are_overwritten_while_a_job_is_queued_are_not_stored_under_the_old_digest():
    save("weights")
    build(study_of(models={"tiny": TINY | {"source": "weights"}}))
    queued = study_of(models={"tiny": TINY | {"source": "weights"}}, study=SIZES | {"replicates": 3})
    save("weights", random_network("tiny", seed=1))
    with pytest.raises(BindlibError, match="have changed since the build began"):
        build(queued)
    assert not list(Path("results").rglob("crossed-*/0002.parquet"))


def test_a_template_in_the_processors_file_is_used():
    folder = save("seeing")
    template = (folder / "chat_template.jinja").read_text()
    (folder / "chat_template.jinja").unlink()
    assert models.describe(spec_of("seeing")).tokenization.chat is None
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    assert models.describe(spec_of("seeing")).tokenization.chat[1] == "<|end|>\n<|assistant|>\n"


def test_a_driver_that_is_too_old_is_named_and_the_model_is_not(monkeypatch):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    monkeypatch.setattr(torch.cuda, "init", too_old)
    with pytest.raises(BindlibError, match=r"^torch .* NVIDIA driver .*12020.*nvidia-smi"):
        bindlib.load_model("random:tiny", device="cuda:0")


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_prompt_that_the_model_itself_cannot_run_is_one_message(engine):
    save("short", network_of("gpt2", max_position_embeddings=16))
    model = bindlib.load_model("short", "completion", engine=engine, beyond_context=True)
    with pytest.raises(BindlibError, match=r"short cannot run a prompt of \d+ tokens"):
        bindlib.patch_grid(model, layer=1, n_groups=3, replicates=1)


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize(
    "change", [{"return_dict": False}, {"output_hidden_states": True}, {"output_attentions": True}, {"use_cache": True}]
)
def test_a_config_that_asks_for_other_outputs_gives_the_same_logits(change, engine):
    edit(save("asking") / "config.json", **change)
    replicate = draw(Design("paired", 3, 2, pairs=2))
    ours, plain = (logits(execute(load(source, engine=engine), replicate)) for source in ("asking", "random:tiny"))
    assert np.abs(ours - plain).max() < 1e-5


def test_a_hybrid_model_is_patched_and_an_experiment_that_cannot_apply_to_it_leaves_a_note():
    save("hybrid", network_of("lfm2", **STEPPED["lfm2"]))
    study = study_of(models={"tiny": TINY | {"source": "hybrid"}})
    (grid,), (cut,) = (
        results_for(build(study, name), name)[-1:] for name in ("effects_by_position", "attention_paths")
    )
    assert grid.failure is None and "has no attention that can be cut" in cut.failure
