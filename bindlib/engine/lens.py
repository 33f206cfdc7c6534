"""The logit lens: what the model would predict if a state were its last block's output."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from bindlib.engine.arithmetic import exact_arithmetic
from bindlib.engine.failures import NotFinite
from bindlib.engine.memory import retrying
from bindlib.engine.model import Model

_STATES_AT_ONCE = 64  # each has a logit for the whole vocabulary


class Predictions(NamedTuple):
    """Each is [state, item]."""

    top_tokens: np.ndarray
    top_probabilities: np.ndarray
    logits: np.ndarray  # of the scored tokens
    probabilities: np.ndarray
    ranks: np.ndarray  # 1 for the likeliest token


@torch.inference_mode()
def predictions(model: Model, states: np.ndarray, scored: np.ndarray, top: int) -> Predictions:
    """From [state, width], through the model's own final norm and head. `scored` is [state, item]."""

    def predict(part: slice) -> list[np.ndarray]:
        tokens = model.send(scored[part]).long()
        with model.unrounded(tokens.unique()):
            logits = model.read_out(model.send(states[part]).to(getattr(torch, model.spec.dtype)))
        if not logits.max().isfinite():
            raise NotFinite(model.spec)
        shares, own = logits.softmax(1), logits.gather(1, tokens)
        best = shares.topk(min(top, shares.shape[1]))
        ranks = torch.empty_like(tokens)
        for item in range(tokens.shape[1]):
            ranks[:, item] = 1 + (logits > own[:, item, None]).sum(1)
        return [one.cpu().numpy() for one in (best.indices, best.values, own, shares.gather(1, tokens), ranks)]

    with exact_arithmetic(model.device):
        parts = (slice(start, start + _STATES_AT_ONCE) for start in range(0, len(states), _STATES_AT_ONCE))
        found = [retrying(model.spec, partial(predict, part)) for part in parts]
    return Predictions(*map(np.concatenate, zip(*found, strict=True)))
