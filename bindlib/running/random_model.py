"""Models with random weights, for tests and benchmarks that must not depend on a download."""

from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from bindlib.errors import BindlibError
from bindlib.tasks.files import builtin_tasks, load_task
from bindlib.tasks.task import SLOT

_SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
)


def _shape(family: str, *sizes: int, **others: Any) -> dict[str, Any]:
    return {"model_type": family, **dict(zip(_SIZES, sizes, strict=True)), **others}


SHAPES = {
    # With small weights every path through a model gives nearly the same logits, and errors hide.
    "tiny": _shape("llama", 4, 32, 64, 4, 2, vocab_size=4096, initializer_range=0.2),
    "smollm2-360m": _shape("llama", 32, 960, 2560, 15, 5, vocab_size=49152, tie_word_embeddings=True),
    "gemma-2-2b": _shape("gemma2", 26, 2304, 9216, 8, 4, vocab_size=256000, head_dim=256),
    "qwen2.5-7b": _shape("qwen2", 28, 3584, 18944, 28, 4, vocab_size=152064),
    "llama-3.1-8b": _shape("llama", 32, 4096, 14336, 32, 8, vocab_size=128256),
    # Hybrids, of about these models' sizes: short convolutions, and a gated delta rule.
    "lfm2-350m": _shape("lfm2", 16, 1024, 6656, 16, 8, vocab_size=65536, full_attn_idxs=[2, 5, 8, 10, 12, 14]),
    "qwen3.5-0.8b": _shape("qwen3_5_text", 24, 1024, 3584, 8, 2, linear_num_value_heads=16, tie_word_embeddings=True),
}

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}<|{{ turn.role }}|>\n{{ turn.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)


def train_tokenizer() -> Tokenizer:
    """Byte-level BPE in which each word of the built-in tasks is one token."""
    texts: list[str] = []
    for task in map(load_task, builtin_tasks()):
        templates = [task.introduction, task.clause, task.instruction, task.cue, *task.phrasings]
        templates += [text for target in task.targets if target for text in (target.question, target.stem)]
        texts += [" " + SLOT.sub("", text) for text in (*templates, task.last_separator)] * 20
        texts += [f" {word}" for pool in task.pools for word in pool] * 20
        texts += [f" {filler}" for filler in task.fillers[:100]]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    trainer = trainers.BpeTrainer(
        vocab_size=SHAPES["tiny"]["vocab_size"],
        special_tokens=["<s>", "<|end|>", "<|user|>", "<|assistant|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def random_tokenizer() -> Any:
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=train_tokenizer(), bos_token="<s>", eos_token="<|end|>", chat_template=CHAT_TEMPLATE
    )


def random_config(shape: str) -> Any:
    from transformers import AutoConfig

    if shape not in SHAPES:
        raise BindlibError(f"There is no random model of the shape {shape!r}. Choose from: {', '.join(SHAPES)}.")
    return AutoConfig.for_model(**SHAPES[shape], max_position_embeddings=16384)


def random_network(shape: str, dtype: str = "float32", device: str = "cpu", seed: int = 0) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    with torch.random.fork_rng(), torch.device(device):
        torch.manual_seed(seed)
        return AutoModelForCausalLM.from_config(random_config(shape), dtype=dtype, attn_implementation="eager")
