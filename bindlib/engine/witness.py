"""See that patches land where they should, by reading back the states that they write.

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
from bindlib.engine.rows import NONE, Readings, Rows

_ROWS = 6  # of each kind


def require_landed(model: Model, tokens: np.ndarray, rows: Rows, run: Callable[[Rows], Readings]) -> None:
    """At its layer a patched site must be nearer the counterfactual's than the original's; before, the reverse."""
    for kind in (rows.site == site for site in np.unique(rows.site[rows.writes])):
        # Prompts that end alike have the same states at first, so take the middle layer and the last.
        patched = np.unique(rows.layer[kind])
        for layer in {*patched[len(patched) // 2 :][:1], *patched[-1:]}:
            _witness(model, tokens, rows[np.flatnonzero(kind & (rows.layer == layer))[:_ROWS]], run)


def _witness(model: Model, tokens: np.ndarray, rows: Rows, run: Callable[[Rows], Readings]) -> None:
    layers = [rows.layer, rows.layer - 1] if rows.layer[0] and not rows.module[0] else [rows.layer]
    values = iter(run(Rows.joined([read for layer in layers for read in _reads(tokens, rows, layer)])).values)
    for is_before in range(len(layers)):
        patched, original, counterfactual = (list(islice(values, len(rows))) for _ in range(3))
        right, wrong = (original, counterfactual) if is_before else (counterfactual, original)
        astray = [_is_astray(model, *site) for site in zip(patched, right, wrong, rows.heads, strict=True)]
        if astray.count(True) > astray.count(False):
            raise Inexact(model, f"a patch of layer {rows.layer[0]} does not land where a whole pass puts it")


def _reads(tokens: np.ndarray, rows: Rows, layer: np.ndarray) -> list[Rows]:
    """The rows' own sites at a layer: with the patch, without it, and in the counterfactual."""
    nowhere, record = np.full_like(rows.positions, NONE), rows.site
    patched = replace(
        rows, record=record, read_layer=layer, read_positions=rows.positions, cut_to=rows.cut_from, diagnose=record < 0
    )
    original = replace(patched, source=np.full(len(rows), NONE), positions=nowhere, source_positions=nowhere)
    last = (tokens != NONE).sum(axis=1)[rows.source] - 1
    return [patched, original, replace(original, prompt=rows.source, last=last, read_positions=rows.source_positions)]


def _is_astray(model: Model, found: Any, right: Any, wrong: Any, heads: np.ndarray) -> bool | None:
    """None if rounding could hide the difference."""
    sites = np.stack([found, right, wrong])
    if len(heads := heads[heads != NONE]):
        count = model.network.config.get_text_config().num_attention_heads
        sites = sites.reshape(*sites.shape[:2], count, -1)[:, :, heads]
    found, right, wrong = sites
    if np.linalg.norm(right - wrong) <= 2 * torch.finfo(getattr(torch, model.spec.dtype)).eps * np.linalg.norm(right):
        return None
    return bool(np.linalg.norm(found - wrong) < np.linalg.norm(found - right))
