"""Score a word by the first tokens of all its forms together, such as "ban", "Ban" and " banjo"."""

from collections import Counter
from dataclasses import replace

import numpy as np

from bindlib.engine.rows import NONE, Rows
from bindlib.store.specs import Forms


def tokens_of(scored: np.ndarray, forms: Forms) -> np.ndarray:
    """[row, item, form] from [row, item]. A further token that two words of one row share counts for neither."""
    further = {own: others for own, *others in forms}
    distinct, row_of = np.unique(scored, axis=0, return_inverse=True)
    tokens = np.full((*distinct.shape, max(map(len, forms), default=1)), NONE, scored.dtype)
    for row, items in zip(tokens, distinct.tolist(), strict=True):
        words = Counter(token for own in set(items) & further.keys() for token in (own, *further[own]))
        for item, own in zip(row, items, strict=True):
            kept = [own, *(token for token in further.get(own, ()) if words[token] == 1)]
            item[: len(kept)] = kept
    return tokens[row_of]


def with_forms(rows: Rows, forms: Forms) -> Rows:
    """The same rows, which score each token of each form on its own."""
    candidates, extra = np.split(tokens_of(rows.scored, forms), [rows.candidates.shape[1]], axis=1)
    return replace(rows, candidates=candidates.reshape(len(rows), -1), extra_ids=extra.reshape(len(rows), -1))


def together(logits: np.ndarray) -> np.ndarray:
    """[row, item] from [row, item, form]: the logit of the forms' summed probability. NaN marks what is not scored."""
    summed = np.logaddexp.reduce(np.where(np.isnan(logits), -np.inf, logits), axis=2)
    return np.where(np.isnan(logits[:, :, 0]), np.nan, summed)
