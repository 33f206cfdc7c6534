"""A pair's score, from its answers' logits, and how far a row moves it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from bindlib.tasks.pairs import Pair

Metric = Literal["logit_difference", "log_probability", "probability", "kl"]
DEFAULT: Metric = "logit_difference"

_WORDS = {"log_probability": "log-probability", "probability": "probability", "kl": "KL divergence"}
_STEP = 1e-4  # of a logit, for a derivative


def score(metric: str, logits: np.ndarray, pair: Pair) -> np.ndarray:
    """From [..., answer], with any wrong answers last. For the two probabilities, these are log-probabilities."""
    logits = np.asarray(logits, np.float64)
    right, wrong = np.split(logits, [len(pair.answers) if pair.wrong_answers else 1], axis=-1)
    if metric == "logit_difference":  # a single answer has its log-probability for a logit
        return right.mean(-1) - (wrong.mean(-1) if wrong.shape[-1] else 0)
    total = np.logaddexp.reduce(right, axis=-1)
    if not pair.wrong_answers:
        return np.exp(total) if metric == "probability" else total
    against = np.logaddexp.reduce(wrong, axis=-1)
    return np.exp(total) - np.exp(against) if metric == "probability" else total - against


def slopes(metric: str, logits: np.ndarray, pair: Pair) -> np.ndarray:
    """The score's derivative by each answer's logit."""
    steps = _STEP * np.eye(len(logits))
    return (score(metric, logits + steps, pair) - score(metric, logits - steps, pair)) / (2 * _STEP)


def scored(rows: pl.DataFrame, metric: str, texts: Sequence[Pair]) -> pl.DataFrame:
    """The rows with their `change` of the score, and how far they have `moved` of their pair's `gap`.

    The first two are one number, except with KL. There the change is the divergence from the original, and a row
    moves by as much as it lessens the divergence from the counterfactual.
    """
    if metric == "kl":
        whole, left, away = (pl.col(name).cast(pl.Float64) for name in ("kl", "kl_counterfactual", "kl_original"))
        return rows.with_columns(gap=whole, moved=whole - left, change=away, score=pl.lit(None, pl.Float64))
    parts = []
    for (number,), own in rows.group_by("pair", maintain_order=True):
        pair, other = texts[number], own["counterfactual_logits"][0]
        before = float(score(metric, own["original_logits"][0].to_numpy(), pair))
        change = pl.Series(score(metric, own["logits"].explode().to_numpy().reshape(len(own), -1), pair) - before)
        gap = None if other is None else float(score(metric, other.to_numpy(), pair)) - before
        parts.append(own.with_columns(gap=pl.lit(gap, pl.Float64), moved=change, change=change, score=before))
    return pl.concat(parts)


def in_words(metric: str, texts: Sequence[Pair]) -> str:
    """What a plot calls the score of these pairs."""
    if metric == "logit_difference":
        kinds = {"log-probability" if len(pair.scored) == 1 else "logit difference" for pair in texts}
    elif metric == "kl":
        kinds = {_WORDS[metric]}
    else:
        kinds = {_WORDS[metric] + (" difference" if pair.wrong_answers else "") for pair in texts}
    return " or ".join(sorted(kinds, reverse=True))


def explained(metric: str, texts: Sequence[Pair]) -> str:
    """For a caption."""

    def of(pair: Pair) -> str:
        if metric == "kl":
            return (
                "The score is KL(counterfactual ‖ run) over the whole vocabulary, at the prompt's last token, and a "
                "patch restores what it takes away from that."
            )
        if pair.wrong_answers:
            what = "mean logit" if metric == "logit_difference" else f"{_WORDS[metric]} of all"
            return f"The score is the {what} of the right answers, minus that of the wrong ones."
        if metric != "logit_difference":
            return f"The score is the {_WORDS[metric]} of the first answer."
        if len(pair.answers) == 1:
            return "A pair with one answer counts by the log-probability of that whole answer."
        return (
            "The logit difference is the first answer's logit minus the mean of the others'. If an answer has several "
            "tokens, its pair's answers count by their log-probabilities."
        )

    return " ".join(sorted(set(map(of, texts))))
