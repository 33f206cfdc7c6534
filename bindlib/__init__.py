"""Measure how a language model retrieves bound entities.

The public names load on first use, so that planning a workflow never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bindlib.errors import BindlibError

if TYPE_CHECKING:
    from bindlib.api.asking import find_circuit, intervene, keep_only, lens, record, scan
    from bindlib.api.binding import localize, patch_grid
    from bindlib.api.fits import fit_mixture
    from bindlib.api.loading import load_basis, load_edit, load_run
    from bindlib.api.models import load_model
    from bindlib.api.runs import compare
    from bindlib.api.writing import generate
    from bindlib.designs.edits import Edit, Site

__version__ = "1.5.0"
__all__ = [
    "BindlibError", "Edit", "Site", "compare", "find_circuit", "fit_mixture", "generate", "intervene", "keep_only",
    "lens", "load_basis", "load_edit", "load_model", "load_run", "localize", "patch_grid", "record", "scan",
]  # fmt: skip

_HOMES = {
    "Edit": "designs.edits",
    "Site": "designs.edits",
    "compare": "api.runs",
    "fit_mixture": "api.fits",
    "generate": "api.writing",
    "load_basis": "api.loading",
    "load_edit": "api.loading",
    "load_model": "api.models",
    "load_run": "api.loading",
    "localize": "api.binding",
    "patch_grid": "api.binding",
    **dict.fromkeys(("find_circuit", "intervene", "keep_only", "lens", "record", "scan"), "api.asking"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bindlib' has no attribute {name!r}")
    return getattr(import_module(f"bindlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
