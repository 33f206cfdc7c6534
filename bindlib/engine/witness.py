"""See that edits land where they should, by reading back the states that they write.

In half precision the logits cannot show that: one head, or one layer earlier, may move them less than rounding does.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from bindlib.engine.limits import Inexact
from bindlib.engine.model import Model
from bindlib.engine.operations import Operation
from bindlib.engine.rows import NONE, Readings, Record, Rows

_EDITS = 6  # of each kind


def require_landed(model: Model, tokens: np.ndarray, rows: Rows, run: Callable[[Rows], Readings]) -> None:
    """At its layer a site must be nearer to what the edit makes of it than to what it was; one before, the reverse."""
    rows = rows[~rows.is_path]  # a path's edits are made in another run than the one that is read
    rows = replace(rows, diverges=np.zeros(len(rows), bool))
    kinds = rows.kind
    for kind in np.unique(kinds[rows.edits]):
        # Prompts that end alike have the same states at first, so take the middle layer and the last.
        edited = np.unique(rows.layer[kinds == kind])
        for layer in {edited[len(edited) // 2], edited[-1]}:
            row, edit = np.argwhere((kinds == kind) & (rows.layer == layer))[:_EDITS].T
            _witness(model, tokens, rows[row], edit, layer, run)


def _witness(
    model: Model, tokens: np.ndarray, rows: Rows, edit: np.ndarray, layer: int, run: Callable[[Rows], Readings]
) -> None:
    """One edit of each row. All are of one kind."""
    operations = [rows.operations[at] for at in rows.operation[np.arange(len(rows)), edit]]
    layers = [layer, layer - 1] if layer and operations[0].site < Record.SUBMODULE else [layer]
    values = iter(run(Rows.joined([read for at in layers for read in _reads(tokens, rows, edit, at)])).values)
    for at in layers:
        found, before, taken = (list(islice(values, len(rows))) for _ in range(3))
        after = [_applied(model, *one) for one in zip(operations, before, taken, strict=True)]
        right, wrong = (after, before) if at == layer else (before, after)
        astray = [_is_astray(model, *one) for one in zip(found, right, wrong, strict=True)]
        if astray.count(True) > astray.count(False):
            raise Inexact(model, f"a patch of layer {layer} does not land where a whole pass puts it")


def _reads(tokens: np.ndarray, rows: Rows, edit: np.ndarray, layer: int) -> list[Rows]:
    """The edits' own sites at a layer: just after the edit, just before it, and in the counterfactual."""
    own, order = (np.arange(len(rows)), edit), np.arange(rows.layer.shape[1]) - edit[:, None]
    is_there = (rows.site == rows.site[own][:, None]) & (rows.layer == rows.layer[own][:, None])
    rows = replace(
        rows, record=rows.site[own], read_layer=np.full(len(rows), layer), read_positions=rows.positions[own]
    )
    source = np.where(rows.source == NONE, rows.prompt, rows.source)  # nothing is read there if the edit takes nothing
    uncut: dict[str, Any] = {
        name: np.full_like(getattr(rows, name), NONE) for name in ("cut_queries", "cut_from", "cut_to")
    }
    counterfactuals = replace(
        rows.without(rows.edits),
        prompt=source,
        last=(tokens != NONE).sum(axis=1)[source] - 1,
        read_positions=rows.source_positions[own],
        **uncut,
    )
    return [rows.without(is_there & (order > 0)), rows.without(is_there & (order >= 0)), counterfactuals]


def _applied(model: Model, operation: Operation, before: Any, taken: Any) -> np.ndarray:
    states, items = torch.tensor(before), np.arange(len(before))
    if operation.heads or operation.is_pattern:
        states = states.unflatten(1, (model.network.config.get_text_config().num_attention_heads, -1))
    operation.apply(states, torch.from_numpy(items), items, None if taken is None else torch.tensor(taken))
    return states.flatten(1).numpy()


def _is_astray(model: Model, found: Any, right: Any, wrong: Any) -> bool | None:
    """Among the numbers that the edit changes. None if rounding could hide the difference."""
    found, right, wrong = (states[:, (right != wrong).any(axis=0)] for states in (found, right, wrong))
    if np.linalg.norm(right - wrong) <= 2 * torch.finfo(getattr(torch, model.spec.dtype)).eps * np.linalg.norm(right):
        return None
    return bool(np.linalg.norm(found - wrong) < np.linalg.norm(found - right))
