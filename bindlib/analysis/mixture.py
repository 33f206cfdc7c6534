"""Fit Equation 2 to a grid of mean distributions, and score it on test cells."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bindlib.analysis.cell_means import Means, split_cells
from bindlib.analysis.divergences import jsd, kl
from bindlib.analysis.mixture_model import GAUSSIAN, LEXICAL, MIN_SIGMA, REFLEXIVE, Model
from bindlib.analysis.mixture_training import Fit, train
from bindlib.errors import BindlibError
from bindlib.store.specs import MIN_GROUPS, FitSettings

# The least and the most that a score or a parameter can be.
BOUNDS = {"jss": (0, 1), "removed": (-np.inf, 1), "kl_forward": (0,), "kl_reverse": (0,), "sigma": (MIN_SIGMA,)}
SUM_TOLERANCE = 5e-3  # lets a distribution stored in half precision through


@dataclass(frozen=True, eq=False)
class MixtureFit:
    """Equation 2's scores on the test cells, in bits, and its parameters."""

    jss: float
    kl_forward: float  # KL(measured ‖ predicted)
    kl_reverse: float  # KL(predicted ‖ measured)
    removed: float  # the share of the uniform distribution's JSD that the fit removes
    w_pos: float
    w_lex: np.ndarray  # by i_L
    w_ref: np.ndarray  # by i_R
    sigma: np.ndarray  # by i_P


def fit_means(samples: Means, chosen: FitSettings, seed: int) -> MixtureFit:
    """To the first sample, which is that of all replicates."""
    means = Means(*(array[:1] for array in samples))
    n = means.probabilities.shape[1]
    split = split_cells(n, means.rows[0] > 0, seed)
    fit = train(equation_2(n, chosen), means, split, chosen, seed)
    scores = scores_of(fit.predict(split.test, means.queries), means, split.test, chosen.kl_floor)
    found = (scores | weights_of(fit)).items()
    values: dict[str, Any] = {name: value[0] if value.ndim > 1 else value.item() for name, value in found}
    return MixtureFit(**values)


def equation_2(n: int, settings: FitSettings) -> Model:
    return Model(n, density=settings.positional == "density")


def jss_of(predicted: np.ndarray, means: Means, cells: np.ndarray) -> np.ndarray:
    """Each sample's JSS on some cells."""
    return 1 - means.over(jsd(means.probabilities[..., cells], predicted), cells)


def scores_of(predicted: np.ndarray, means: Means, cells: np.ndarray, floor: float) -> dict[str, np.ndarray]:
    """Each sample's scores on some cells."""
    measured, jss = means.probabilities[..., cells], jss_of(predicted, means, cells)
    uniform = 1 - jss_of(np.full_like(measured, 1 / measured.shape[1]), means, cells)
    return {
        "jss": jss,
        "kl_forward": means.over(kl(measured, predicted, floor), cells),
        "kl_reverse": means.over(kl(predicted, measured, floor), cells),
        # A uniform grid leaves nothing to remove but rounding error.
        "removed": 1 - (1 - jss) / np.where(uniform > 1e-9, uniform, np.nan),
    }


def weights_of(fit: Fit) -> dict[str, np.ndarray]:
    """Each sample's parameters of Equation 2."""
    places = fit.model.places
    return {
        "w_pos": fit.parameters[:, places[GAUSSIAN].start],
        "w_lex": fit.parameters[:, places[LEXICAL]],
        "w_ref": fit.parameters[:, places[REFLEXIVE]],
        "sigma": fit.model.sigma(fit.parameters),
    }


def checked_settings(given: dict[str, Any]) -> FitSettings:
    defaults = {field.name: field.default for field in fields(FitSettings)}
    for name, value in given.items():
        if name not in defaults:
            raise BindlibError(f"{name!r} is not a fit setting. Choose among: {', '.join(defaults)}.")
        if name == "positional" and value not in ("density", "bump"):
            raise BindlibError(f"positional is {value!r}, but must be 'density' or 'bump'.")
        kind = np.asarray(defaults[name]).dtype
        if name != "positional" and not np.can_cast(np.asarray(value).dtype, kind, "same_kind"):
            raise BindlibError(f"{name} is {value!r}, but must be a number like its default, {defaults[name]}.")
    try:
        return FitSettings(**given)
    except ValueError as error:
        raise BindlibError(f"{error}.") from None


def checked_means(probabilities: ArrayLike) -> Means:
    remedy = "Pass a run, or an array [i_p, i_l, i_r, answer] such as run.mean_probabilities()."
    try:
        grid = np.asarray(probabilities, dtype=float)
    except (TypeError, ValueError):
        raise BindlibError(f"The probabilities are not an array of numbers. {remedy}") from None
    if grid.ndim != 4 or len(set(grid.shape)) != 1 or len(grid) < MIN_GROUPS:
        raise BindlibError(
            f"The probabilities have shape {grid.shape}, not (n, n, n, n) with n ≥ {MIN_GROUPS}. {remedy}"
        )
    filled = ~np.isnan(grid).all(axis=-1)
    grid = np.where(filled[..., None], grid, 0)
    total = grid.clip(0).sum(axis=-1)
    valid = (grid >= 0).all(axis=-1) & (np.abs(total - 1) <= SUM_TOLERANCE)
    if len(wrong := np.argwhere(filled & ~valid)):
        cell = tuple(wrong[0].tolist())
        raise BindlibError(
            f"Cell {cell} is not a distribution: it holds {grid[cell].round(3).tolist()}. Take the softmax "
            "over the last axis, and make a cell with no data all NaN."
        )
    flat = (grid / np.where(filled, total, 1)[..., None]).reshape(-1, len(grid)).T.copy()[None]
    return Means(flat, logits=0 * flat, queries=0 * flat, rows=filled.reshape(1, -1))
