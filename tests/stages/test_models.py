import json
import socket
import traceback
from functools import cache
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants, hf_api
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model

from bindlib.errors import BindlibError
from bindlib.stages import models
from bindlib.stages.random_model import random_network, random_tokenizer
from bindlib.store.specs import Design, digest
from bindlib.study.config import ModelConfig
from bindlib.study.jobs import model_spec
from bindlib.study.origins import origin_of
from tests.engine.families import COMMON, EXACT, draw, execute, hook_loop, logits
from tests.stages.hub import TOKEN, Hub, commit_of

IDS = torch.arange(5, 12)
tokenizer = cache(random_tokenizer)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Each test has a folder, a cache and a hub of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    own = {"HF_HUB_CACHE": "cache", "HF_TOKEN_PATH": "token"}
    for name, path in own.items():
        monkeypatch.setattr(constants, name, str(tmp_path / path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    with Hub() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_at(server.server_port, monkeypatch)
        yield server
        server.shutdown()


def point_at(port, monkeypatch):
    """What HF_ENDPOINT sets when the hub's library is imported."""
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(hf_api.api, "endpoint", endpoint)


def unplug(hub):
    hub.shutdown()
    hub.server_close()


def save(folder, network=None, **options):
    (network or random_network("tiny")).save_pretrained(folder, **options)
    tokenizer().save_pretrained(folder)
    return Path(folder).absolute()


def save_adapter(folder, base, config=None):
    torch.manual_seed(0)
    config = config or LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    get_peft_model(random_network("tiny"), config).save_pretrained(folder)
    edit(Path(folder, "adapter_config.json"), base_model_name_or_path=base)
    return Path(folder).absolute()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def spec_of(source, **settings):
    return model_spec(ModelConfig(source=source, **settings), origin_of(source))


def load(source, **settings):
    spec = spec_of(source, **settings)
    return models.load(spec, models.describe(spec).commit, "cpu")


@torch.no_grad()
def is_same(model, network):
    return torch.allclose(model.forward(IDS), network.eval()(input_ids=IDS[None]).logits[0], atol=1e-4)


def refusal(source, **settings):
    with pytest.raises(BindlibError) as raised:
        load(source, **settings)
    message = str(raised.value)
    assert source in message and "\n" not in message
    return message


def test_a_folder_is_known_by_its_files_and_not_its_place(hub):
    folder = save("my model")
    origin = origin_of(str(folder))
    assert is_same(load("my model"), random_network("tiny")) and not hub.requests
    assert origin_of(str(folder.rename("moved"))) == origin
    assert origin_of(str(save("moved", random_network("tiny", seed=1)))) != origin


def test_a_revision_is_pinned_and_its_commit_loads_with_no_network(hub):
    first = save("first", random_network("tiny", seed=1))
    hub.repositories["org/tiny"] = {"main": save("second"), "v1": first}
    spec = spec_of("org/tiny", revision="v1")
    commit = models.describe(spec).commit
    assert commit == commit_of(first)
    assert "no revision 'v2'" in refusal("org/tiny", revision="v2")
    hub.repositories["org/tiny"]["v1"] = hub.repositories["org/tiny"]["main"]
    assert is_same(load("org/tiny", revision="v1"), random_network("tiny"))
    hub.requests.clear()
    assert is_same(models.load(spec, commit, "cpu"), random_network("tiny", seed=1)) and not hub.requests
    unplug(hub)
    assert is_same(load("org/tiny", revision=commit), random_network("tiny", seed=1))


def test_weights_in_pytorchs_format_are_downloaded_only_if_there_are_no_others(hub):
    both, old = save("both"), save("old")
    for folder in (both, old):
        torch.save(random_network("tiny").state_dict(), folder / "pytorch_model.bin")
    (old / "model.safetensors").unlink()
    hub.repositories = {"org/both": {"main": both}, "org/old": {"main": old}}
    load("org/both")
    assert not any(path.endswith(".bin") for path in hub.requests)
    assert is_same(load("org/old"), random_network("tiny"))


@pytest.mark.parametrize("lost", ["model-00002*", "tokenizer_config.json"])
def test_an_interrupted_download_is_not_taken_for_a_whole_one(hub, monkeypatch, lost):
    hub.repositories["org/tiny"] = {"main": (folder := save("tiny", max_shard_size="600KB"))}
    hub.failing = {next(folder.glob(lost)).name}
    assert "cannot be downloaded" in refusal("org/tiny")
    hub.failing = set()
    with monkeypatch.context() as offline, pytest.raises(BindlibError, match="whole in the cache"):
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        models.load(spec_of("org/tiny"), commit_of(folder), "cpu")
    assert is_same(models.load(spec_of("org/tiny"), commit_of(folder), "cpu"), random_network("tiny"))


@pytest.mark.parametrize("token", [None, "hf_refused", "hf_nöt\x00valid"])
def test_a_gated_model_needs_a_token_and_no_message_or_file_holds_one(hub, monkeypatch, token):
    hub.repositories["org/tiny"], hub.gated = {"main": save("tiny")}, {"org/tiny"}
    if token:
        Path("token").write_text(token)
    with pytest.raises(BindlibError, match=r"org/tiny.*HF_TOKEN") as raised:
        load("org/tiny")
    told = "".join(traceback.format_exception(raised.value))
    assert "hf_refused" not in told and "valid" not in told
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert TOKEN not in repr(models.describe(spec_of("org/tiny")))
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize("source", ["./mine", "models/mine", "mine/of/many"])
def test_a_missing_folder_is_named_with_or_without_a_network(hub, source):
    assert "folder" in refusal(source) and "correct the model's source" in refusal(source)
    unplug(hub)
    assert "folder" in refusal(source) and "correct the model's source" in refusal(source)


def test_a_hub_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(silent.getsockname()[1], monkeypatch)
        assert "cannot be reached" in refusal("org/tiny")


def test_an_adapter_gives_pefts_own_logits_and_follows_its_base():
    save("base")
    origin, adapted = origin_of(str(save_adapter("lora", "base"))), load("lora")
    assert not is_same(adapted, random_network("tiny"))
    assert is_same(adapted, PeftModel.from_pretrained(random_network("tiny"), "lora"))
    save("base", random_network("tiny", seed=1))
    assert origin_of("lora") != origin


def test_an_adapter_on_the_hub_pins_its_base_too(hub):
    base, lora = save("base"), save_adapter("lora", "org/base")
    hub.repositories = {"org/base": {"main": base}, "org/lora": {"main": lora}}
    commit = models.describe(spec_of("org/lora")).commit
    assert commit == f"{commit_of(lora)}+{commit_of(base)}"
    unplug(hub)
    expected = PeftModel.from_pretrained(random_network("tiny"), "lora")
    assert is_same(models.load(spec_of("org/lora"), commit, "cpu"), expected)


def test_an_adapter_that_would_not_apply_is_refused():
    save("base")
    edit(save_adapter("other", "base") / "adapter_config.json", target_modules=["k_proj"])
    assert "adapter keys" in refusal("other")
    save_adapter("soft", "base", PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    assert "cannot be merged" in refusal("soft")
    save_adapter("orphan", None)
    assert "names no base" in refusal("orphan")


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


def network_of(family="llama", **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **COMMON | changes)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")


@pytest.mark.parametrize("targets", [["lm_head"], ["embed_tokens"], ["lm_head", "embed_tokens", "q_proj"]])
def test_an_adapter_on_a_tied_head_or_embedding_gives_pefts_own_logits(targets):
    save("base", network_of(tie_word_embeddings=True))
    base = transformers.AutoModelForCausalLM.from_pretrained("base")
    adapted = get_peft_model(base, LoraConfig(r=2, target_modules=targets))
    for name, weight in adapted.named_parameters():
        if "lora_" in name:
            weight.data.normal_(0, 0.05)
    adapted.save_pretrained("lora")
    assert is_same(model := load("lora"), adapted) and not is_same(model, load("base").network)


def test_a_merge_that_changes_the_logits_is_refused(monkeypatch):
    save("base")
    save_adapter("lora", "base")
    monkeypatch.setattr(PeftModel, "merge_and_unload", lambda adapted: adapted.unload(), raising=False)
    assert "from PEFT's own" in refusal("lora")


def test_an_adapter_that_was_trained_with_more_tokens_is_refused_with_a_remedy():
    base = transformers.AutoModelForCausalLM.from_pretrained(save("base"))
    base.resize_token_embeddings(4100, mean_resizing=False)
    get_peft_model(base, LoraConfig(r=2, target_modules=["q_proj"])).save_pretrained("lora")
    assert "embed_tokens" in (message := refusal("lora")) and "AutoPeftModelForCausalLM" in message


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


def test_blocks_that_share_keys_are_patched_exactly_by_the_reference_engine():
    kinds = ["sliding_attention", "full_attention"] * 2
    sharing = {"num_kv_shared_layers": 2, "layer_types": kinds, "sliding_window": 12, "head_dim": 8}
    inputs = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": COMMON["vocab_size"]}
    save("sharing", network_of("gemma4_text", global_head_dim=16, **sharing, **inputs))
    model, replicate = load("sharing", engine="reference"), draw(Design("crossed", 3, 2))
    ours = logits(execute(model, replicate))[:9]
    assert np.abs(ours - hook_loop(model, replicate, np.arange(9))).max() < 1e-4 and ours.std(axis=0).min() > 0.01


def test_shards_are_downloaded_as_their_index_names_them(hub):
    folder = save("tiny", max_shard_size="600KB")
    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-0", "part[a]-0"))
    for shard in folder.glob("model-0*"):
        shard.rename(shard.with_name(shard.name.replace("model", "part[a]")))
    hub.repositories["org/tiny"] = {"main": folder}
    assert is_same(load("org/tiny"), random_network("tiny"))


def test_a_token_without_access_to_gated_repositories_is_not_taken_for_a_wrong_name(hub):
    hub.repositories["org/tiny"], hub.closed = {"main": save("tiny")}, {"org/tiny"}
    assert "access to gated repositories" in refusal("org/tiny")
