"""Estimate by a gradient how far each row of a design would lift the answers that the mechanisms predict."""

from functools import partial

import numpy as np

from bindlib.engine.attribution import Estimator, Objective
from bindlib.engine.model import Model
from bindlib.engine.sharing import joined
from bindlib.errors import BindlibError
from bindlib.store.schemas import Replicate, with_columns

_INDICES = ("i_p", "i_l", "i_r")


class LiftEstimator:
    """It stands in for an `Executor`, and gives each row `values`, [answer, head], flattened.

    The answers are those at i_P, i_L and i_R, and the extra token. An answer's *lift* is its logit minus the mean of
    the groups that no mechanism predicts and the original does not ask for. The rows of one original follow each
    other, and the first of them names its answers.
    """

    def __init__(self, model: Model, batch_tokens: int | None = None) -> None:
        self.estimator = Estimator(model, batch_tokens)

    def prepare(self, *replicates: Replicate) -> Replicate:
        return joined(replicates)

    def run(self, replicate: Replicate) -> Replicate:
        prompts, patches = replicate
        originals = patches["original_id"].to_numpy()
        starts = np.flatnonzero(np.r_[True, originals[1:] != originals[:-1]])
        firsts = patches.select([*_INDICES, "i_query", "extra_ids"]).take(starts).to_pylist()
        if len(starts) > len(set(originals)) or any(None in row.values() for row in firsts):
            raise BindlibError(
                "An estimate needs the rows of each original together, and in the first of them i_p, i_l, i_r and one "
                "extra token. Add those."
            )
        objectives = [
            Objective(range(start, stop), partial(_slopes, [row[name] for name in _INDICES], row["i_query"]))
            for row, start, stop in zip(firsts, starts, [*starts[1:], len(patches)], strict=True)
        ]
        changes = self.estimator.by_head(replicate, objectives, len(_INDICES) + 1)
        return Replicate(prompts, with_columns(patches, values=changes.reshape(len(patches), -1).astype(np.float32)))


def _slopes(groups: list[int], query: int, logits: np.ndarray) -> np.ndarray:
    """[answer, 1, candidate], where the extra token is the last candidate."""
    answers, each = [*groups, logits.shape[1] - 1], np.eye(logits.shape[1], dtype=np.float32)
    return (each[answers] - np.delete(each, [*answers, query], axis=0).mean(axis=0))[:, None]
