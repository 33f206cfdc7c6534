"""`scan`: patch the caller's own prompt pairs, in memory."""

import warnings
from collections.abc import Iterable
from typing import Any

from bindlib.api.arguments import given_pairs
from bindlib.api.models import LoadedModel, running, within
from bindlib.api.scans import ScanResult
from bindlib.circuits.questions import answer
from bindlib.errors import BindlibError
from bindlib.study.config import ScanSettings, validate


def scan(
    model: LoadedModel,
    pairs: Any,
    site: str = "residual",
    positions: str | int | Iterable[int] = "each",
    layers: int | Iterable[int] | None = None,
    *,
    basis: Any = None,
) -> ScanResult:
    """Write each counterfactual's states into its original, one layer and one position or head at a time.

    `pairs` is a list, a data frame, or a file, with `original`, `counterfactual` and `answers`.
    A pair counts by the logit difference of its answers, or by the log-probability of its only one.
    `site` is "residual", "heads", "attention" or "module:" and the name of a block's submodule.
    `positions` is "each", "all" at once, "last", or a list; a negative one counts from the end.
    With a `basis`, [hidden, rank], only the part of the residual stream within its span is patched.
    """
    question = validate({"site": site, "positions": _plain(positions), "layers": _plain(layers)}, ScanSettings).question
    if basis is not None and site != "residual":
        raise BindlibError(f"site is {site!r}, but a basis is one of the residual stream. Leave either out.")
    pairs = given_pairs(pairs)
    with running(within(model, basis)) as runner:
        tables = answer(question, runner, pairs)
    for doubt in question.doubts(tables):
        warnings.warn(doubt, stacklevel=2)
    return ScanResult(tables, basis)


def _plain(given: Any) -> Any:
    """Ranges and arrays, as the lists that a config would hold."""
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(map(_plain, given)) if isinstance(given, Iterable) and not isinstance(given, str) else given
