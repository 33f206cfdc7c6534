"""Scripts for `scripted_run`: models whose mechanism is known."""

import numpy as np
import polars as pl

from tests.scripted import one_hot

P, L, R, QUERY = (pl.col(index) for index in ("i_p", "i_l", "i_r", "i_query"))
COPY = pl.coalesce(R, -1)  # the counterfactual's answer, even where the original lacks it


def answering(choice, n):
    """A model that answers with the group of this expression. A choice of -1 is the absent answer."""

    def script(patches, rng):
        chosen = patches.select(choice).to_series()
        absent = zip(patches["extra_ids"].is_not_null(), chosen == -1, strict=True)
        return {
            "logits": 5 * one_hot(chosen, n) + rng.uniform(size=(len(patches), n)),
            "extra_logits": [[5.0 if wins else -5.0] if scored else None for scored, wins in absent],
        }

    return script


def staged(binding, retrieval):
    """No effect below one layer, then positional, and from another layer on a copy of the answer."""
    layer = pl.col("layer")
    return pl.when(layer >= retrieval).then(COPY).when(layer >= binding).then(P).otherwise(QUERY)


def weighing(n, positional, lexical, reflexive):
    """A model whose logits are three peaks, on a level that differs from row to row."""

    def script(patches, rng):
        weights = {"i_p": positional, "i_l": lexical, "i_r": reflexive}
        peaks = np.sum([weight * one_hot(patches[index], n) for index, weight in weights.items()], axis=0)
        return peaks + rng.normal(size=(len(patches), 1))

    return script


def retrieving(n, rises, accuracy=1.0, binding="i_p", bound_from=2, liking=-2.0):
    """From the layer `bound_from` on it follows the index `binding`. Each layer adds its rise to the copied answer.

    That answer is wrong for all but a share `accuracy` of the counterfactuals. `liking` is an absent word's logit.
    """

    def script(patches, rng):
        layer, rows = patches["layer"].to_numpy(), len(patches)
        rise, source = np.array(rises)[layer], patches["counterfactual_id"].rank("dense").to_numpy()
        is_right = (rng.random(source.max() + 1) < accuracy)[source]
        followed = patches.select(pl.when(pl.col("layer") >= bound_from).then(binding).otherwise(QUERY)).to_series()
        answer = np.where(is_right[:, None], one_hot(patches["i_r"], n), np.eye(n)[rng.integers(n, size=rows)])
        logits = 5 * one_hot(followed, n) + rise[:, None] * answer + 0.5 * rng.normal(size=(rows, n))
        absent = zip(patches["extra_ids"].is_not_null(), liking + rise * is_right + rng.normal(size=rows), strict=True)
        return {"logits": logits, "extra_logits": [[logit] if scored else None for scored, logit in absent]}

    return script


def wavering(n):
    """It answers lexically, but in every third replicate reflexively at one middle position, so replicates differ."""
    return answering(pl.when(pl.col("replicate") % 3 == 0, n // 2 == P).then(R).otherwise(L), n)
