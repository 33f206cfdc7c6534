"""Which model a PEFT adapter was trained on."""

import json
from pathlib import Path

from bindlib.errors import BindlibError

ADAPTER_CONFIG = "adapter_config.json"


def is_whole_and_adapted(folder: Path) -> bool:
    """Whether a local folder has a whole model beside an adapter. transformers then puts the adapter on that model."""
    weights = ("model*.safetensors", "pytorch_model*.bin", "*.index.json")
    has_weights = any(any(folder.glob(pattern)) for pattern in weights)
    return has_weights and (folder / "config.json").exists() and (folder / ADAPTER_CONFIG).exists()


def base_of(folder: Path) -> tuple[str, str | None] | None:
    """The source and revision of an adapter's base, or None if the folder holds no adapter."""
    if not (path := folder / ADAPTER_CONFIG).exists():
        return None
    try:
        about = json.loads(path.read_bytes())
    except ValueError:
        about = {}
    if not (base := about.get("base_model_name_or_path")) or Path(base).resolve() == folder.resolve():
        raise BindlibError(f"{path} names no base model: set its base_model_name_or_path to a hub name or a folder.")
    return base, about.get("revision")
