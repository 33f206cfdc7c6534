"""How an interval decides a check, and how checks combine into an outcome."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import inf
from typing import Literal

import numpy as np

from bindlib.analysis.intervals import Estimate

Outcome = Literal["holds", "fails", "undecided", "not run"]


class UntestableError(Exception):
    """Why a claim cannot be tested in a condition, and the change of settings with which it might be."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.remedy = remedy


@dataclass(frozen=True)
class Check:
    """An estimate, and the open range in which a claim needs it."""

    what: str
    estimate: Estimate
    above: float
    below: float = inf
    sides: tuple[float, ...] = ()  # the two values, if the estimate is their difference
    obstacle: str = ""  # why the run could not have shown the effect, so that the check may hold but cannot fail

    def hindered(self, is_so: bool, obstacle: str) -> "Check":
        """With this obstacle, if it is there and the check has none yet."""
        return replace(self, obstacle=obstacle) if is_so and not self.obstacle else self

    @property
    def slack(self) -> float:
        """How far inside the range the interval lies, or the value if there is no interval."""
        low, high = np.nan_to_num([self.estimate.low, self.estimate.high], nan=float(self.estimate.value))
        return min(low - self.above, self.below - high)

    @property
    def outcome(self) -> Outcome:
        """Without an interval both bounds are NaN, and so neither test passes."""
        low, high = self.estimate.low, self.estimate.high
        if np.isnan(self.estimate.value):
            return "not run"
        if self.above < low and high < self.below:
            return "holds"
        is_outside = high <= self.above or low >= self.below
        return "fails" if is_outside and not self.obstacle else "undecided"

    @property
    def reason(self) -> str:
        """For its outcome, where the interval does not explain that."""
        return {"not run": "No row is left to count.", "undecided": self.obstacle}.get(self.outcome, "")

    @property
    def needed(self) -> str:
        return f"within ±{self.below:g}" if self.below < 1 else f"above {round(self.above, 3):g}"

    def row(self) -> dict[str, object]:
        """For a table."""
        numbers = {name: float(getattr(self.estimate, name)) for name in ("value", "low", "high")}
        needed = {"above": self.above, "below": None if self.below == inf else self.below}
        sides = dict(zip(("first", "second"), self.sides, strict=False))
        return {"outcome": self.outcome, "check": self.what, **sides, **numbers, **needed, "reason": self.reason}


def combine(outcomes: Iterable[Outcome]) -> Outcome:
    """The worst of them. A claim does not hold while one of its checks was not run."""
    found = set(outcomes)
    worst_first: tuple[Outcome, ...] = ("fails", "not run", "undecided", "holds")
    return next((outcome for outcome in worst_first if outcome in found), "not run")
