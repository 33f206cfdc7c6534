"""The settings behind a result that its design and its verdict do not hold."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Setup:
    checkpoint: str = ""  # a hub name or a folder
    commit: str = ""  # on the hub, or the digest of a folder's files
    dtype: str = "float32"
    seed: int = 0
    others: dict[str, Any] = field(
        default_factory=dict
    )  # of the model, its gate and its localization, unless at defaults
    gate: dict[str, Any] = field(default_factory=dict)
    analysis: dict[str, Any] = field(default_factory=dict)  # of the fit or the probes, if these made its tables
    series: tuple[str, str] | None = None  # the model whose `revisions` or `folders` list this one, and that item

    @property
    def name(self) -> str:
        return f"{self.checkpoint} at {self.commit}" if self.commit else self.checkpoint

    @property
    def columns(self) -> dict[str, str]:
        return {"checkpoint": self.checkpoint, "commit": self.commit, "dtype": self.dtype}


def spelled(settings: Mapping[str, Any]) -> str:
    """As a config would hold them."""

    def value(item: Any) -> str:
        if isinstance(item, Mapping):
            return f"{{{spelled(item)}}}"
        return item if isinstance(item, str) and item.isidentifier() else json.dumps(item, ensure_ascii=False)

    return ", ".join(f"{key}: {value(item)}" for key, item in settings.items())
