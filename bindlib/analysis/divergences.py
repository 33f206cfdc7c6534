"""Divergences in bits between distributions laid out as [..., answer, cell]."""

import math

import numpy as np

TINY = 1e-30  # keeps logarithms finite in float32
_LN_2 = math.log(2)  # numpy's natural logarithm is vectorized on more processors than its log2


def kl(first: np.ndarray, second: np.ndarray, floor: float = TINY) -> np.ndarray:
    """KL(first ‖ second) of each cell. A probability under `floor` counts as `floor` in the logarithm."""
    return (first * np.log(np.maximum(first, floor) / np.maximum(second, floor))).sum(axis=-2) / _LN_2


def jsd(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Jensen–Shannon divergence of each cell, from 0 to 1. JSS is 1 minus this."""
    middle = (first + second) / 2
    return (kl(first, middle) + kl(second, middle)) / 2


def jsd_slope(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The derivative of `jsd` by each predicted probability."""
    positive = predicted + TINY
    return np.log(positive / (positive + measured)) * (0.5 / _LN_2) + 0.5
