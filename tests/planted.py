"""Equation 2 written out plainly, with known parameters, and runs that it answers."""

import json
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from scipy.stats import norm

from bindlib.store.specs import Design
from tests.scripted import scripted_run


def as_published(grid):
    """The text of a file in the authors' format."""
    cells = {"iP={}|iL={}|iR={}".format(*np.add(cell, 1)): grid[cell].tolist() for cell in np.ndindex(grid.shape[:3])}
    return json.dumps({"data": cells, "n": len(grid)}, indent=1)


@dataclass(frozen=True)
class Planted:
    n: int
    positional: str = "density"

    @property
    def w_pos(self):
        return 6.0 if self.positional == "density" else 3.0

    @property
    def w_lex(self):
        return np.linspace(1.5, 3, self.n)

    @property
    def w_ref(self):
        return np.linspace(1.5, 0.5, self.n)

    @property
    def sigma(self):
        place = np.arange(self.n) / self.n
        return -3 * place**2 + 3 * place + 0.7

    def logits(self, i_p, i_l, i_r):
        answers, sigma = np.arange(self.n), self.sigma[i_p, None]
        bell = norm.pdf(answers, i_p[:, None], sigma)
        if self.positional == "bump":
            bell = bell / norm.pdf(0, 0, sigma)
        return self.w_pos * bell + np.diag(self.w_lex)[i_l] + np.diag(self.w_ref)[i_r]

    def grid(self):
        logits = self.logits(*np.indices((self.n,) * 3).reshape(3, -1))
        return softmax(logits, axis=-1).reshape((self.n,) * 4)

    def run(self, replicates, concentration=20, change=None, seed=0, **design):
        """Rows are Dirichlet draws, so that a cell's true mean is exactly the planted distribution.

        `change(logits, patches)` gives other logits to plant.
        """

        def script(patches, rng):
            logits = self.logits(*(patches[index].to_numpy() for index in ("i_p", "i_l", "i_r")))
            mean = softmax(change(logits, patches) if change else logits, axis=-1)
            return np.log(rng.gamma(concentration * mean) + 1e-30)

        return scripted_run(Design("crossed", self.n, 2, **design), script, replicates, seed=seed)
