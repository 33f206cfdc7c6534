"""Measure how a language model retrieves bound entities.

The public names load on first use, so that planning a workflow never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bindlib.errors import BindlibError

if TYPE_CHECKING:
    from bindlib.analysis.mixture import fit_mixture
    from bindlib.api.binding import load_model, localize, patch_grid
    from bindlib.store.runs import load_run

__version__ = "1.1.0"
__all__ = ["BindlibError", "fit_mixture", "load_model", "load_run", "localize", "patch_grid"]

_HOMES = {
    "fit_mixture": "analysis.mixture",
    "load_model": "api.binding",
    "load_run": "store.runs",
    "localize": "api.binding",
    "patch_grid": "api.binding",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bindlib' has no attribute {name!r}")
    return getattr(import_module(f"bindlib.{_HOMES[name]}"), name)
