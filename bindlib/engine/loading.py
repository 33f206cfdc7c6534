"""Load a decoder and its tokenizer with transformers."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from bindlib.engine.arithmetic import Shared
from bindlib.engine.checkpoints import files_of, from_mapped
from bindlib.engine.failures import cause_of, explaining
from bindlib.engine.model import Model, blocks_of, examine
from bindlib.engine.room import Weights, must_stream
from bindlib.engine.sources import Files
from bindlib.engine.streaming import stream_to
from bindlib.errors import BindlibError
from bindlib.store.adapters import ADAPTER_CONFIG
from bindlib.store.specs import ModelSpec, Streaming

# Older checkpoints store causal masks and rotary frequencies, which the model now computes.
_CONSTANT = re.compile(r"\.((attn|attention)\.(masked_)?bias|causal_mask|inv_freq)$")

# What torch.compile and DistributedDataParallel put into the names of weights. Each pattern is replaced once.
_WRAPPERS = {r"^(?:_orig_mod\.|module\.)+": "", r"\._orig_mod\.": "."}

# These formats fetch kernels from the hub whatever `use_kernels` says, unless their weights are widened to `dtype`.
_WIDENED = ("mxfp4", "fp8", "metal", "gguf")


@dataclass(frozen=True)
class Outline:
    """What is known of a model without its weights."""

    tokenizer: Any
    n_layers: int
    n_heads: int
    context_length: int | None
    width: int | None
    parameters: int | None  # of the decoder, less its embeddings
    vocabulary: int | None  # how many tokens have an embedding
    weights: Weights | None
    untied: bool = False  # whether an adapter parts the head from the embedding


def outline(config: Any, tokenizer: Any) -> Outline:
    text = config.get_text_config()
    heads, context = getattr(text, "num_attention_heads", 0), getattr(text, "max_position_embeddings", None)
    width, vocabulary = getattr(text, "hidden_size", None), getattr(text, "vocab_size", None)
    context = context if isinstance(context, int) and context > 0 else None
    heads = heads if isinstance(heads, int) else 0  # some have none, and some another number in each block
    weights = weights_of(skeleton_of(config))
    return Outline(tokenizer, text.num_hidden_layers, heads, context, width, _count(text), vocabulary, weights)


def _count(config: Any) -> int | None:
    decoder = _skeleton(transformers.AutoModel, config)
    return decoder and decoder.num_parameters(exclude_embeddings=True)


def _skeleton(loader: Any, config: Any, trust_remote_code: bool = False) -> Any:
    """A network without values, or None. It serves estimates, so whatever prevents it is no fault."""
    with suppress(Exception), torch.device("meta"):
        return loader.from_config(deepcopy(config), trust_remote_code=trust_remote_code, attn_implementation="eager")
    return None


def skeleton_of(config: Any, trust_remote_code: bool = False) -> Any:
    return _skeleton(_loader(config), config, trust_remote_code)


def weights_of(network: Any) -> Weights | None:
    if not network or not (blocks := blocks_of(network)):
        return None
    inside = {id(one) for block in blocks for one in block.parameters()}
    block = max(sum(one.numel() for one in block.parameters()) for block in blocks)
    outside = max(one.numel() for one in network.parameters() if id(one) not in inside)
    return Weights(network.num_parameters(), block + max(block, outside))


@contextmanager
def _quietly() -> Iterator[None]:
    """What transformers would warn of while it loads is checked here, and said in our own words."""
    logging = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


_QUIETLY = Shared(_quietly)


@_QUIETLY()
def load_outline(spec: ModelSpec, files: Files) -> Outline:
    config = _load_config(spec, files)
    with explaining(spec):
        # Where mistral-common is installed it would take over, and it has neither offsets nor a template.
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            files.tokenizer, trust_remote_code=spec.trust_remote_code, mistral_format=False
        )
        if not tokenizer.chat_template and (of_processor := files.tokenizer / "chat_template.json").exists():
            tokenizer.chat_template = json.loads(of_processor.read_bytes())["chat_template"]
        found = outline(config, tokenizer)
        if files.adapter and getattr(config, "tie_word_embeddings", False):
            from bindlib.engine.adapters import changes_an_end

            return replace(found, untied=changes_an_end(files.adapter))
    return found


@_QUIETLY()
def load_weights(
    spec: ModelSpec, files: Files, device: str = "cpu", stream: Streaming = False, **placement: Any
) -> Model:
    """`placement` is a device map, with its limits, in place of one device."""
    config = _load_config(spec, files)
    given = json.loads(spec.options)
    skeleton = skeleton_of(config, spec.trust_remote_code) if stream else None
    # An option that is no value of the config may choose other files, such as `variant` does.
    is_plain = all(hasattr(config, name) for name in given.keys() - {"key_mapping"})
    is_plain &= not files.adapter and not hasattr(config, "transformers_weights")
    can_map = bool(skeleton and is_plain and files_of(files.weights))
    if (
        "device_map" in placement | given
        or device == "auto"
        or "quantization_config" in given
        or _quantization(config, given)
    ):
        if stream is True:
            raise BindlibError(f"{spec.source} is quantized or spread over devices, so remove `stream: true`.")
        stream = False
    is_streamed = must_stream(spec, weights_of(skeleton), device, stream, can_map)
    options = {"device_map": "cpu" if is_streamed else device, "use_kernels": False} | placement | given
    options["key_mapping"] = (options.get("key_mapping") or {}) | _WRAPPERS
    options["ignore_mismatched_sizes"] = True  # so that the report names them; they are refused below
    with explaining(spec), _without_adapter(spec, files) as folder:
        if not options["use_kernels"] and (stored := _quantization(config, options)).get("quant_method") in _WIDENED:
            options.setdefault("quantization_config", stored | {"dequantize": True})
        if limits := options.get("max_memory"):  # JSON has made the GPUs' numbers text
            options["max_memory"] = {int(key) if str(key).isdigit() else key: size for key, size in limits.items()}
        if isinstance(quantization := options.get("quantization_config"), dict):
            options["quantization_config"] = transformers.quantizers.AutoQuantizationConfig.from_dict(quantization)
        usual = {"dtype": getattr(torch, spec.dtype), "attn_implementation": "eager", "output_loading_info": True}
        if is_streamed and can_map:
            kept = {name: options[name] for name in ("key_mapping", "ignore_mismatched_sizes", "use_kernels")}
            network, report = from_mapped(skeleton, folder, **usual, **kept)
        else:
            network, report = _loader(config).from_pretrained(
                folder, trust_remote_code=spec.trust_remote_code, **usual, **options
            )
    _require_same_weights(spec, report)
    if files.adapter:
        from bindlib.engine.adapters import merge

        with explaining(spec):
            network = merge(network, files.adapter)
    with explaining(spec, "cannot be run"):
        if is_streamed:
            stream_to(network, blocks_of(network), torch.device(device))
        return examine(network, spec)


def _quantization(config: Any, options: dict[str, Any]) -> dict[str, Any]:
    """How the checkpoint stores its weights."""
    if options.get("gguf_file"):
        return {"quant_method": "gguf"}
    stored = (getattr(part, "quantization_config", None) for part in (config, config.get_text_config()))
    return dict(next(filter(None, stored), {}))


@contextmanager
def _without_adapter(spec: ModelSpec, files: Files) -> Iterator[Path]:
    """The folder of the weights. If transformers saw an adapter there, it would report on that and not on them."""
    if files.adapter != files.weights:
        yield files.weights
        return
    warnings.warn(
        f"{spec.source} holds whole weights and an adapter, which is applied to them. If they already include it, "
        f"remove {ADAPTER_CONFIG}.",
        stacklevel=1,
    )
    with TemporaryDirectory() as view:
        for path in files.weights.iterdir():
            if path.name != ADAPTER_CONFIG:
                Path(view, path.name).symlink_to(path.absolute())
        yield Path(view)


def require_driver(device: str) -> None:
    """torch counts a GPU even if its driver is too old, and then the model would be blamed."""
    if device.startswith("cuda"):
        try:
            torch.cuda.init()
        except (AssertionError, RuntimeError) as error:
            built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU alone"
            raise BindlibError(
                f"torch {torch.__version__}, built for {built}, cannot use this machine's NVIDIA driver "
                f"({cause_of(error)}). Install a torch for the CUDA version that `nvidia-smi` shows, or an earlier "
                "one; docs/cluster.md says how."
            ) from error


def _require_same_weights(spec: ModelSpec, report: dict[str, Any]) -> None:
    """Every stored weight must be used, and none made up. transformers only warns of either."""
    if misfits := sorted(report["mismatched_keys"]):
        name, stored, built = misfits[0]
        raise BindlibError(
            f"The model {spec.source} stores {name} as {list(stored)}, but its config.json and options make that "
            f"{list(built)}: correct the size that differs, such as vocab_size after tokens were added."
        )
    unused = sorted(name for name in report["unexpected_keys"] if not _CONSTANT.search(name))
    if (missing := sorted(report["missing_keys"])) and unused:
        raise BindlibError(
            f"The model {spec.source} lacks {len(missing)} weights, such as {missing[0]}, and stores {len(unused)} of "
            f"other names, such as {unused[0]}: name a complete checkpoint of a language model, or rename them with "
            "the option `key_mapping`."
        )
    if missing:
        raise BindlibError(
            f"The model {spec.source} lacks {len(missing)} weights, such as {missing[0]}, which would be "
            "random: name a complete checkpoint of a language model."
        )
    if unused:
        raise BindlibError(
            f"The model {spec.source} stores {len(unused)} weights that would go unused, such as {unused[0]}: check "
            "its config.json and options for too few layers or another architecture, or save it without them."
        )


def _loader(config: Any) -> Any:
    return transformers.AutoModelForImageTextToText if _is_multimodal(config) else transformers.AutoModelForCausalLM


def _is_multimodal(config: Any) -> bool:
    """Such a checkpoint loads in its own class, since the causal one may name its weights otherwise."""
    is_listed = config.model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    return is_listed and config.get_text_config() is not config


def _load_config(spec: ModelSpec, files: Files) -> Any:
    with explaining(spec):
        # An option may replace a value of the config, such as the context length.
        config = transformers.AutoConfig.from_pretrained(
            files.weights, trust_remote_code=spec.trust_remote_code, **json.loads(spec.options)
        )
    require_decoder(spec, config)
    return config


def require_decoder(spec: ModelSpec, config: Any) -> None:
    kind = config.model_type
    writes = kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or _is_multimodal(config) or spec.trust_remote_code
    fills_masks = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if not writes or fills_masks or config.is_encoder_decoder:
        raise BindlibError(
            f"The model {spec.source} ({kind}) has an encoder or no language head: name a decoder-only language model."
        )
