"""Merge a PEFT adapter into its base, so that the network gives PEFT's own logits."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, load_peft_weights
from peft.tuners.tuners_utils import BaseTunerLayer

from bindlib.engine.arithmetic import exact_arithmetic

# How far merging may move a logit, as a share of the largest. In half precision it rounds the adapter's changes.
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}


def merge(network: Any, adapter: Path) -> Any:
    """Raises a ValueError that says why, if the result would not be the adapted model."""
    adapted = _attach(network, adapter)
    if adapted.active_peft_config.is_prompt_learning:
        raise ValueError("it adds tokens to the prompt, and cannot be merged into the weights")
    with exact_arithmetic(network.device), warnings.catch_warnings():
        expected = _probe(adapted)
        _untie(adapted)
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")
        merged = adapted.merge_and_unload()
        error = float((_probe(merged) - expected).abs().max())
    if error > _TOLERANCES[network.dtype] * max(1, float(expected.abs().max())):
        raise ValueError(f"merging its adapter moves a logit by {error:.2g} from PEFT's own")
    return merged


def changes_an_end(adapter: Path) -> bool:
    """Whether it has weights outside the numbered blocks, as for the embedding or the head."""
    return not all(re.search(r"\.\d+\.", name) for name in load_peft_weights(str(adapter), device="cpu"))


def _attach(network: Any, adapter: Path) -> Any:
    with warnings.catch_warnings():
        # PEFT only warns of weights that do not fit the base, and the results would then be the base's.
        warnings.filterwarnings("error", ".*(missing|unexpected) adapter keys")
        try:
            return PeftModel.from_pretrained(network, adapter).eval()
        except RuntimeError as error:
            if not (misfit := re.search(r"size mismatch for (\S+):", str(error))):
                raise
            raise ValueError(
                f"{misfit[1]} does not fit the base. Either the base is another, or tokens were added to the "
                "vocabulary: then merge the adapter with AutoPeftModelForCausalLM, and save it"
            ) from error


def _untie(adapted: Any) -> None:
    """A head that shares its weight with the embedding would be given the embedding's change too, and the reverse."""
    ends = adapted.get_input_embeddings(), adapted.get_output_embeddings()
    for layer in (end.get_base_layer() for end in ends if isinstance(end, BaseTunerLayer)):
        layer.weight = torch.nn.Parameter(layer.weight.detach().clone(), requires_grad=False)


@torch.no_grad()
def _probe(network: Any) -> torch.Tensor:
    return network(input_ids=torch.arange(8, device=network.device)[None], use_cache=False).logits.float().cpu()
