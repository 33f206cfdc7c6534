import pytest
import transformers
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model

import bindlib
from bindlib.running import models
from bindlib.running.random_model import random_network
from bindlib.study.origins import origin_of
from tests.running.checkpoints import (
    edit,
    is_same,
    load,
    network_of,
    refusal,
    save,
    save_adapter,
    spec_of,
    unplug,
)
from tests.running.checkpoints import own_hub as own_hub
from tests.running.hub import commit_of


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


@pytest.mark.parametrize(("target", "untied"), [("q_proj", False), ("lm_head", True), ("embed_tokens", True)])
def test_only_an_adapter_on_a_tied_end_has_a_spec_that_release_1_0_did_not_write(target, untied):
    base = transformers.AutoModelForCausalLM.from_pretrained(save("base", network_of(tie_word_embeddings=True)))
    get_peft_model(base, LoraConfig(r=2, target_modules=[target])).save_pretrained("lora")
    run = bindlib.patch_grid(bindlib.load_model("lora", "completion"), layer=1, n_groups=3, replicates=1)
    assert run.spec.untied == untied
