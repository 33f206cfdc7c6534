"""Load a decoder and its tokenizer with transformers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from bindlib.engine.model import Model, examine
from bindlib.engine.sources import Files
from bindlib.errors import BindlibError
from bindlib.store.specs import ModelSpec


@dataclass(frozen=True)
class Outline:
    """What is known of a model without its weights."""

    tokenizer: Any
    n_layers: int
    n_heads: int
    context_length: int | None


def outline(config: Any, tokenizer: Any) -> Outline:
    text = config.get_text_config()
    heads, context = getattr(text, "num_attention_heads", 0), getattr(text, "max_position_embeddings", None)
    return Outline(tokenizer, text.num_hidden_layers, heads, context)


def load_outline(spec: ModelSpec, files: Files) -> Outline:
    config = _load_config(spec, files)
    with _one_sentence(spec):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            files.tokenizer, trust_remote_code=spec.trust_remote_code
        )
    return outline(config, tokenizer)


def load_weights(spec: ModelSpec, files: Files, device: str = "cpu", **placement: Any) -> Model:
    """`placement` is a device map, with its limits, in place of one device."""
    config = _load_config(spec, files)
    is_text_only = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or spec.trust_remote_code
    loader = transformers.AutoModelForCausalLM if is_text_only else transformers.AutoModelForImageTextToText
    options = {"device_map": device} | placement | json.loads(spec.options)
    with _one_sentence(spec):
        if isinstance(quantization := options.get("quantization_config"), dict):
            options["quantization_config"] = transformers.quantizers.AutoQuantizationConfig.from_dict(quantization)
        network, report = loader.from_pretrained(
            files.weights,
            dtype=getattr(torch, spec.dtype),
            attn_implementation="eager",
            trust_remote_code=spec.trust_remote_code,
            output_loading_info=True,
            **options,
        )
        if files.adapter:
            from peft import PeftModel

            network = PeftModel.from_pretrained(network, files.adapter).merge_and_unload()
    if missing := sorted(report["missing_keys"]):
        raise BindlibError(
            f"The model {spec.source} lacks {len(missing)} weights, such as {missing[0]}, which would be "
            "random: name a complete checkpoint of a language model."
        )
    return examine(network, spec)


def _load_config(spec: ModelSpec, files: Files) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with _one_sentence(spec):
        # An option may replace a value of the config, such as the context length.
        config = transformers.AutoConfig.from_pretrained(
            files.weights, trust_remote_code=spec.trust_remote_code, **json.loads(spec.options)
        )
    kind = config.model_type
    writes = kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or spec.trust_remote_code
    writes = writes or kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    fills_masks = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if not writes or fills_masks or config.is_encoder_decoder:
        raise BindlibError(
            f"The model {spec.source} ({kind}) has an encoder or no language head: name a decoder-only language model."
        )
    return config


@contextmanager
def _one_sentence(spec: ModelSpec) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, ImportError) as error:
        if "trust_remote_code" in str(error):
            remedy = "read it, then set `trust_remote_code: true` for this model"
            raise BindlibError(f"The model {spec.source} runs its own code: {remedy}.") from error
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise BindlibError(
            f"The model {spec.source} cannot be loaded ({cause}): check its files and options."
        ) from error
