"""Rows whose four indices differ, as arrays: the mechanisms' candidates and the neutral groups."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bindlib.analysis.effects import CELL


@dataclass(frozen=True)
class Candidates:
    groups: np.ndarray  # [row, mechanism]: the group that each mechanism predicts
    neutral: np.ndarray  # [row, group]: whether no mechanism predicts it and the original does not ask for it

    def pick(self, values: np.ndarray) -> np.ndarray:
        """[row, group, …] → [row, mechanism, …]"""
        return values[np.arange(len(values))[:, None], self.groups]

    def lifts(self, values: np.ndarray) -> np.ndarray:
        """[row, group, …] → [row, mechanism, …]: each candidate's value less the neutral groups' mean."""
        weights = self.neutral / self.neutral.sum(axis=1, keepdims=True)
        return self.pick(values) - np.einsum("rg,rg...->r...", weights, values)[:, None]


def candidates_of(rows: pl.DataFrame, n: int) -> Candidates:
    indices = rows.select(*CELL, "i_query").to_numpy()
    return Candidates(indices[:, :-1], (indices[:, :, None] != np.arange(n)).all(axis=1))


def apart(patches: pl.DataFrame) -> pl.DataFrame:
    """The rows whose i_P, i_L, i_R and original query all differ."""
    return patches.filter(pl.concat_list(*CELL, "i_query").list.n_unique() == 4)
