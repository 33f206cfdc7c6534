"""Load a network without reading its weights: they stay in the checkpoint's files, which are mapped into memory."""

import json
import mmap
import warnings
from math import prod
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.modeling_utils import load_state_dict, str_to_torch_dtype

from bindlib.engine.streaming import deferred

_NAMES = ("model.safetensors", "pytorch_model.bin")  # in transformers' own order of preference


def files_of(folder: Path) -> list[Path]:
    for name in _NAMES:
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            return [folder / shard for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
    return []


def from_mapped(skeleton: Any, folder: Path, **arguments: Any) -> tuple[Any, dict[str, Any]]:
    """Like `from_pretrained`, which still names, rearranges and types each weight, but only on paper."""
    stored = {name: tensor for file in files_of(folder) for name, tensor in _mapped(file).items()}
    weights = {name: deferred(one) if one.ndim > 1 else one.clone() for name, one in stored.items()}
    if (folder / "generation_config.json").exists():
        arguments["generation_config"] = transformers.GenerationConfig.from_pretrained(folder)
    return type(skeleton).from_pretrained(None, config=skeleton.config, state_dict=weights, **arguments)


def _mapped(file: Path) -> dict[str, Tensor]:
    """safetensors would map a file as writable, which counts against a process's own memory under `ulimit -d`."""
    if file.suffix != ".safetensors":
        return load_state_dict(file)
    with file.open("rb") as opened:
        content = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    start = 8 + int.from_bytes(content[:8], "little")  # the header's length, and then the header
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)

    def tensor(dtype: str, shape: list[int], data_offsets: list[int]) -> Tensor:
        if not prod(shape):
            return torch.empty(shape, dtype=str_to_torch_dtype[dtype])
        offset = start + data_offsets[0]
        return torch.frombuffer(content, dtype=str_to_torch_dtype[dtype], count=prod(shape), offset=offset).view(shape)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        return {name: tensor(**entry) for name, entry in header.items()}
