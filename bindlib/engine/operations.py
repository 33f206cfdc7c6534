"""What an edit does to the vectors at its site. The fast pass and its plain twin both do it through here."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bindlib.errors import BindlibError


@dataclass(frozen=True, eq=False)
class Operation:
    """An edit without its layer and positions, so that many rows can share one."""

    site: int  # the `Record` that reads it
    heads: tuple[int, ...] = ()  # if not all; their outputs are joined in one vector
    adds: bool = False  # or else it replaces
    vectors: np.ndarray | None = (
        None  # one for each position, one for all, or none for zero. None: the counterfactual's
    )
    basis: np.ndarray | None = None  # [width, rank], orthonormal: it changes only what lies in this span
    receives: bool = False  # it is the end of a path, and takes its vectors from the run along that path
    is_pattern: bool = False  # each head then has a number for each token, and prompts differ in length
    scales: bool = False  # it multiplies by the one number in `vectors`

    @property
    def copies(self) -> bool:
        """Whether it is a plain patch, after which the site holds the counterfactual's vector."""
        return self.vectors is None and not self.adds and self.basis is None

    def apply(self, states: Tensor, places: Tensor, items: np.ndarray, taken: Tensor | None) -> None:
        """Change some places of [token, …] states. They are these `items` of the edit's positions.

        `taken` holds the counterfactual's states for each, if the edit reads them.
        """
        places, heads = places.to(states.device), list(self.heads)
        index = (places[:, None], heads) if heads else (places,)
        old = states[index]
        if self.scales and self.vectors is not None:
            new = old.float() * self.vectors.item()
        elif taken is None:
            new = self._given(items, old[0].numel()).to(states.device)
        else:
            new = taken.to(states.device).reshape(len(places), *states.shape[1:-1], -1)
            new = new[:, heads] if heads else new
        if self.is_pattern:
            new = new.reshape(*old.shape[:2], -1)
            new = torch.nn.functional.pad(new, (0, old.shape[2] - new.shape[2]))  # a negative amount cuts
        if self.adds or self.basis is not None:
            before, new = old.flatten(1).float(), new.flatten(1).float()
            new = before + self._projected(new if self.adds else new - before)
        states[index] = new.reshape(old.shape).to(states.dtype)

    def _given(self, items: np.ndarray, width: int) -> Tensor:
        if self.vectors is None or not len(self.vectors):
            return torch.zeros(len(items), width)
        if not self.is_pattern:
            _require_width("vector", self.vectors.shape[1], width)
        return torch.from_numpy(self.vectors[items % len(self.vectors)])

    def _projected(self, change: Tensor) -> Tensor:
        if self.basis is None:
            return change
        _require_width("basis", len(self.basis), change.shape[1])
        basis = torch.from_numpy(self.basis).to(change.device)
        return change @ basis @ basis.T


def _require_width(what: str, given: int, width: int) -> None:
    if given != width:
        raise BindlibError(f"An edit's {what} has {given} numbers for a token, but its site has {width}. Correct it.")
