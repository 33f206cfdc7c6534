"""Small random models of many families, and an oracle that shares no code with the engine."""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from bindlib.designs import draw_replicate
from bindlib.engine.executor import Executor
from bindlib.engine.model import examine
from bindlib.store.schemas import matrix
from bindlib.store.specs import ModelSpec
from tests.datasets import dataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF = ["bfloat16", "float16"] if DEVICE == "cuda" else ["bfloat16"]  # for every family; a CPU is slow in float16
N_LAYERS = 4
WINDOW = 12  # far shorter than any prompt
COMMON = {
    "vocab_size": 2700,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": N_LAYERS,
    "num_attention_heads": 4,
    "initializer_range": 0.2,  # with smaller weights a wrong path passes
    "pad_token_id": None,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
EXACT = {
    "llama": GROUPED,
    "gpt2": {},
    "gpt_neox": {},
    "gptj": {"rotary_dim": 4},
    "falcon": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16, "init_std": 0.2, "pad_token_id": 1},
    "qwen2": GROUPED | {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 2},
    "qwen3": GROUPED,
    "mistral": GROUPED | {"sliding_window": WINDOW},
    "gemma2": GROUPED
    | {"sliding_window": WINDOW, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0}
    | {"query_pre_attn_scalar": 4},
    "gemma3_text": GROUPED | {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "phi": {},
    "phi3": {},
    "olmo2": {},
    "cohere": {"logit_scale": 0.5},
    "granite": {"logits_scaling": 2.0, "residual_multiplier": 0.7, "embedding_multiplier": 3.0},
    "mixtral": GROUPED | EXPERTS,
    "phimoe": GROUPED | EXPERTS | {"sliding_window": WINDOW},  # the window lives only in the mask
    "llama4_text": GROUPED | EXPERTS | {"attention_chunk_size": WINDOW, "intermediate_size_mlp": 48},
    "gpt_oss": GROUPED | EXPERTS | {"sliding_window": WINDOW},  # attention sinks
}
MAMBA = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 16}
DELTA = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
DELTA |= GROUPED | {"layer_types": ["linear_attention", "full_attention"] * 2}
SMALL_EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
# Tokens also meet outside transformers' attention interface, so these run on its cache.
STEPPED = {
    "bloom": {},  # attention of its own, and blocks that return tuples
    "mpt": {},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"] * 2},
    "falcon_h1": GROUPED | MAMBA,
    "granitemoehybrid": EXPERTS | MAMBA | {"layer_types": ["mamba", "attention"] * 2, "shared_intermediate_size": 48},
    "qwen3_next": DELTA | SMALL_EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_5_text": DELTA,
    "mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 8, "head_dim": 8, "n_groups": 1, "chunk_size": 16},
    "gemma4_text": GROUPED
    | {"num_kv_shared_layers": 2, "layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": WINDOW}
    | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 2700, "global_head_dim": 16},
}


def network(family, dtype="float32", **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **COMMON | (EXACT | STEPPED).get(family, {}) | changes)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager", dtype=dtype).to(DEVICE).eval()


def model(family, engine="fast", dtype="float32", **changes):
    return examine(network(family, dtype, **changes), ModelSpec(family, family, dtype=dtype, engine=engine))


def draw(design, task="boxes", layer=2, **options):
    return draw_replicate(dataset(design, task, n_layers=N_LAYERS, layer=layer, **options), 0)


def execute(examined, replicate, batch_tokens=None):
    return Executor(examined, batch_tokens).run(replicate)


def logits(replicate):
    return matrix(replicate.patches["logits"])


@torch.no_grad()
def hook_loop(examined, replicate, rows):
    """Two stock forward passes per row, as a researcher would write them."""
    prompts = {prompt["prompt_id"]: prompt for prompt in replicate.prompts.to_pylist()}
    return np.array([_patch(examined, prompts, row) for row in replicate.patches.take(rows).to_pylist()])


def _patch(examined, prompts, row):
    block, taken = examined.blocks[row["layer"]], []

    def run(prompt, hook):
        with block.register_forward_pre_hook(hook):
            return examined.network(torch.tensor([prompts[prompt]["token_ids"]], device=examined.device)).logits[0, -1]

    def write(_, args):
        hidden = args[0].clone()
        hidden[0, row["positions"]] = taken[0]
        return hidden, *args[1:]

    run(row["counterfactual_id"], lambda _, args: taken.append(args[0][0, row["source_positions"]]))
    return run(row["original_id"], write)[prompts[row["original_id"]]["candidate_ids"]].float().cpu().numpy()
