"""How an interval decides a check, and how checks combine into an outcome."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Literal

import numpy as np

from bindlib.analysis.intervals import Estimate

Outcome = Literal["holds", "fails", "undecided", "not run"]


class UntestableError(Exception):
    """Why a claim cannot be tested in a condition."""


@dataclass(frozen=True)
class Check:
    """An estimate, and the open range in which a claim needs it."""

    what: str
    estimate: Estimate
    above: float
    below: float = inf
    sides: tuple[float, ...] = ()  # the two values, if the estimate is their difference

    @property
    def slack(self) -> float:
        """How far inside the range the interval lies, or the value if there is no interval."""
        low, high = np.nan_to_num([self.estimate.low, self.estimate.high], nan=float(self.estimate.value))
        return min(low - self.above, self.below - high)

    @property
    def outcome(self) -> Outcome:
        """Without an interval both bounds are NaN, and so neither test passes."""
        low, high = self.estimate.low, self.estimate.high
        if self.above < low and high < self.below:
            return "holds"
        return "fails" if high <= self.above or low >= self.below else "undecided"

    @property
    def needed(self) -> str:
        return f"within ±{self.below:g}" if self.below < 1 else f"above {round(self.above, 3):g}"

    def row(self) -> dict[str, object]:
        """For a table."""
        numbers = {name: float(getattr(self.estimate, name)) for name in ("value", "low", "high")}
        needed = {"above": self.above, "below": None if self.below == inf else self.below}
        sides = dict(zip(("first", "second"), self.sides, strict=False))
        return {"outcome": self.outcome, "check": self.what, **sides, **numbers, **needed}


def combine(outcomes: Iterable[Outcome]) -> Outcome:
    """The worst of those that were run."""
    found = set(outcomes)
    worst_first: tuple[Outcome, ...] = ("fails", "undecided", "holds")
    return next((outcome for outcome in worst_first if outcome in found), "not run")
