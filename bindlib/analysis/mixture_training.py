"""Train a model by Adam on the JSD (§E), on every sample of a stack at once."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bindlib.analysis.cell_means import Cells, Means, Split
from bindlib.analysis.divergences import jsd, jsd_slope
from bindlib.analysis.mixture_model import Model, P
from bindlib.store.specs import FitSettings

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_REFIT_PATIENCE = 300  # in steps, since an epoch of a large grid has many


@dataclass(frozen=True)
class Fit:
    """A model with each sample's best parameters."""

    model: Model
    parameters: np.ndarray  # [sample, parameter]
    oracle: np.ndarray  # [sample, answer, i_P]: the mean logits of the training cells
    validation: np.ndarray  # [sample]: the JSD

    def predict(self, cells: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """[sample, answer, cell]"""
        return self.model.forward(self.parameters, Cells(self.model.n, cells), self.oracle, queries)[0]


class _Learners(NamedTuple):
    """The samples that are still training, in float32, which is twice as fast."""

    sample: np.ndarray
    parameters: np.ndarray
    momentum: np.ndarray
    variance: np.ndarray
    measured: np.ndarray  # [sample, cell, answer], so that drawing a batch reads whole cache lines
    filled: np.ndarray
    oracle: np.ndarray
    queries: np.ndarray


def train(
    model: Model,
    means: Means,
    split: Split,
    settings: FitSettings,
    seed: int,
    start: np.ndarray | None = None,
) -> Fit:
    """Samples share their batches and nothing else: each keeps its own best state and stops by itself.

    `start` sets the leading parameters, such as those fitted before a term was added.
    """
    count, oracle = len(means.rows), _mean_logits(means, Cells(model.n, split.train))
    best = np.tile(model.start(), (count, 1))
    if start is not None:
        best[:, : len(start)] = start
    state = best, 0 * best, 0 * best, means.probabilities.mT, means.rows > 0, oracle, means.queries
    learners = _Learners(np.arange(count), *(array.astype(np.float32, order="C") for array in state))
    lowest, improved_at = np.full(count, np.inf), np.zeros(count)
    rng, validation, steps = np.random.default_rng(seed), Cells(model.n, split.validation), 0

    for epoch in range(settings.max_epochs):
        order = rng.permutation(split.train)
        for first in range(0, len(order), settings.batch_size):
            steps += 1
            batch = Cells(model.n, order[first : first + settings.batch_size])
            _adam_step(learners, _gradient(model, learners, batch), steps, settings.learning_rate)
        loss = _loss(model, learners, validation)
        better = loss < lowest[learners.sample]
        improved = learners.sample[better]
        best[improved], lowest[improved], improved_at[improved] = learners.parameters[better], loss[better], epoch
        going = epoch - improved_at[learners.sample] < settings.patience
        if not going.any():
            break
        if not going.all():
            learners = _Learners(*(array[going] for array in learners))
    return Fit(model, np.where(np.isfinite(lowest)[:, None], best, np.nan), oracle, lowest)


def train_jackknife(model: Model, means: Means, split: Split, settings: FitSettings, seed: int) -> Fit:
    """For the samples of `jackknife_means`. Each leave-out starts from the fit to all, so it ends sooner."""
    whole = train(model, Means(*(array[:1] for array in means)), split, settings, seed)
    if len(means.rows) == 1:
        return whole
    batches = -(-len(split.train) // settings.batch_size)
    brief = replace(settings, patience=min(settings.patience, -(-_REFIT_PATIENCE // batches)))
    rest = train(model, Means(*(array[1:] for array in means)), split, brief, seed, whole.parameters[0])
    parts = ((fit.parameters, fit.oracle, fit.validation) for fit in (whole, rest))
    return Fit(model, *map(np.concatenate, zip(*parts, strict=True)))


def _mean_logits(means: Means, cells: Cells) -> np.ndarray:
    by_position = cells.one_hots[P].T
    filled = (means.rows[:, None, cells.flat] > 0) @ by_position
    return means.logits[..., cells.flat] @ by_position / np.maximum(filled, 1)


def _batch(learners: _Learners, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """The measured distributions, and each cell's weight in the mean."""
    filled = learners.filled.take(cells.flat, axis=-1)
    measured = learners.measured.take(cells.flat, axis=1).mT.copy()
    return measured, filled / np.maximum(filled.sum(1, keepdims=True), 1)


def _gradient(model: Model, learners: _Learners, cells: Cells) -> np.ndarray:
    measured, weights = _batch(learners, cells)
    predicted, backward = model.forward(learners.parameters, cells, learners.oracle, learners.queries)
    return backward(jsd_slope(measured, predicted) * weights[:, None])


def _loss(model: Model, learners: _Learners, cells: Cells) -> np.ndarray:
    """NaN for a sample that has none of these cells."""
    measured, weights = _batch(learners, cells)
    predicted, _ = model.forward(learners.parameters, cells, learners.oracle, learners.queries)
    return np.where(weights.any(axis=1), (jsd(measured, predicted) * weights).sum(axis=1), np.nan)


def _adam_step(learners: _Learners, gradient: np.ndarray, step: int, learning_rate: float) -> None:
    parameters, momentum, variance = learners.parameters, learners.momentum, learners.variance
    momentum += (1 - _BETA_1) * (gradient - momentum)
    variance += (1 - _BETA_2) * (gradient**2 - variance)
    spread = np.sqrt(variance / (1 - _BETA_2**step)) + _EPSILON
    parameters -= learning_rate / (1 - _BETA_1**step) * momentum / spread
