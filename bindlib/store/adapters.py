"""Which model a PEFT adapter was trained on."""

import json
from pathlib import Path

from bindlib.errors import BindlibError


def base_of(folder: Path) -> tuple[str, str | None] | None:
    """The source and revision of an adapter's base, or None if the folder holds no adapter."""
    if not (path := folder / "adapter_config.json").exists():
        return None
    try:
        about = json.loads(path.read_bytes())
    except ValueError:
        about = {}
    if not (base := about.get("base_model_name_or_path")) or Path(base).resolve() == folder.resolve():
        raise BindlibError(f"{path} names no base model: set its base_model_name_or_path to a hub name or a folder.")
    return base, about.get("revision")
