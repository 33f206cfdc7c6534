"""Equation 2 as a sum of terms, with its gradient, for a stack of fits at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bindlib.analysis.cell_means import Cells

P, L, R = range(3)  # the mechanisms, as `Cells` orders them
MIN_SIGMA = 0.05

# A fit's parameters: these four, used or not, and then each term's weights.
_QUADRATIC, _NO_EFFECT = slice(0, 3), 3
_START = (0.0, 0.0, 3.0, -4.0)

OfCells = Callable[[Cells], np.ndarray]


def constant(cells: Cells) -> np.ndarray:
    return np.ones((1, len(cells.flat)), np.float32)


def at(mechanism: int) -> OfCells:
    """The one-hot of a mechanism's index: as a shape, a spike; as features, one weight per index."""
    return lambda cells: cells.one_hots[mechanism]


@dataclass(frozen=True)
class Term:
    """Adds (weights · features) × shape to a cell's logits."""

    shape: OfCells | None  # [answer, cell]; None for the bell around i_P
    features: OfCells = constant  # [weight, cell]
    start: float = 0.0


GAUSSIAN = Term(None, start=1.0)
LEXICAL = Term(at(L), at(L))
REFLEXIVE = Term(at(R), at(R))
EQUATION_2 = (GAUSSIAN, LEXICAL, REFLEXIVE)


@dataclass(frozen=True)
class Model:
    """A causal model of n groups. Parameters are [fit, parameter]."""

    n: int
    terms: tuple[Term, ...] = EQUATION_2
    density: bool = True  # the bell is the normal density, or else has height 1
    oracle: bool = False  # add the measured mean logits of each i_P
    no_effect: bool = False  # a share of the probability stays on the original's own answer

    @cached_property
    def places(self) -> dict[Term, slice]:
        """Where each term's weights lie among the parameters."""
        one_cell = Cells(self.n, np.zeros(1, int))
        ends = np.cumsum([len(_START), *(len(term.features(one_cell)) for term in self.terms)])
        return {term: slice(*ends[index : index + 2]) for index, term in enumerate(self.terms)}

    def start(self) -> np.ndarray:
        weights = (np.full(place.stop - place.start, term.start) for term, place in self.places.items())
        return np.concatenate([_START, *weights])

    def sigma(self, parameters: np.ndarray) -> np.ndarray:
        """[fit, i_P]: α (i_P / n)² + β i_P / n + γ, kept positive."""
        return np.maximum(parameters[:, _QUADRATIC] @ self._powers, MIN_SIGMA)

    def no_effect_share(self, parameters: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(parameters[:, _NO_EFFECT] / 2)) / 2  # the logistic function, which cannot overflow this way

    @cached_property
    def _powers(self) -> np.ndarray:
        return np.vander(np.arange(self.n) / self.n, 3).T.astype(np.float32)

    @cached_property
    def _distances(self) -> np.ndarray:
        return np.subtract.outer(np.arange(self.n), np.arange(self.n)).astype(np.float32)

    def bell(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[fit, answer, i_P]: the positional shape, and its derivative by σ, which is 0 at σ's floor."""
        sigma = self.sigma(parameters)[:, None]
        squared = (self._distances / sigma) ** 2
        bell = np.exp(-squared / 2)
        if self.density:
            bell /= sigma * (2 * np.pi) ** 0.5
        return bell, bell * (squared - self.density) / sigma * (sigma > MIN_SIGMA)

    def forward(
        self, parameters: np.ndarray, cells: Cells, oracle: np.ndarray, queries: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The prediction [fit, answer, cell], and a function from a loss's slope by it to the gradient.

        `oracle` is [fit, answer, i_P] and `queries` [fit, answer, cell of the whole grid].
        """
        by_position = cells.one_hots[P]
        logits = np.zeros((len(parameters), *by_position.shape), parameters.dtype)
        if self.oracle:
            logits += oracle @ by_position
        if any(term.shape is None for term in self.terms):
            bell, bell_slope = self.bell(parameters)
            bell = bell @ by_position
        parts = []
        for term, place in self.places.items():
            shape, features = term.shape(cells) if term.shape else bell, term.features(cells)
            height = parameters[:, place] @ features
            logits += height[:, None] * shape
            parts.append((term, place, shape, features, height))
        logits -= logits.max(axis=1, keepdims=True)
        predicted = mixed = np.exp(logits, out=logits)
        mixed /= mixed.sum(axis=1, keepdims=True)
        if self.no_effect:
            share = self.no_effect_share(parameters)[:, None, None]
            moved = share * (queries.take(cells.flat, axis=-1) - mixed)
            predicted = mixed + moved

        def backward(slope: np.ndarray) -> np.ndarray:
            gradient = np.zeros_like(parameters)
            if self.no_effect:
                slope = slope * (1 - share)
                gradient[:, _NO_EFFECT] = _dot(slope, moved).sum(axis=-1)
            by_logit = slope - _dot(slope, mixed)[:, None]
            by_logit *= mixed
            for term, place, shape, features, height in parts:
                gradient[:, place] = _dot(by_logit, shape) @ features.T
                if term.shape is None:
                    by_bell = (by_logit * height[:, None]) @ by_position.T
                    gradient[:, _QUADRATIC] += _dot(by_bell, bell_slope) @ self._powers.T
            return gradient

        return predicted, backward


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Over the answers."""
    return np.einsum("...ac,...ac->...c", first, second)
