"""Save tiny checkpoints and adapters, and load them as a job does."""

import json
from functools import cache
from pathlib import Path
from threading import Thread

import pytest
import torch
import transformers
from huggingface_hub import constants, hf_api
from peft import LoraConfig, get_peft_model

from bindlib.errors import BindlibError
from bindlib.running import models
from bindlib.running.random_model import random_network, random_tokenizer
from bindlib.study.config import ModelConfig
from bindlib.study.jobs import model_spec
from bindlib.study.origins import origin_of
from tests.engine.families import COMMON
from tests.running.hub import Hub

IDS = torch.arange(5, 12)
tokenizer = cache(random_tokenizer)


@pytest.fixture(autouse=True, name="hub")
def own_hub(tmp_path, monkeypatch):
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
    return model_spec(ModelConfig(source=source, **settings), origin_of(source, options=settings.get("options")))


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


def network_of(family="llama", **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **COMMON | changes)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
