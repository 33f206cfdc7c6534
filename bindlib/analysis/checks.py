"""How an interval decides a check, and how checks combine into an outcome."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal

import numpy as np

from bindlib.analysis.intervals import Estimate
from bindlib.store.results import Result
from bindlib.store.specs import Design

Outcome = Literal["holds", "fails", "undecided", "not run"]


class UntestableError(Exception):
    """Why a claim cannot be tested in a condition, and the change of settings with which it might be."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.remedy = remedy


@dataclass(frozen=True, eq=False)
class Wanted:
    """A run like one that was made, but with this design and so many replicates."""

    like: Result = field(repr=False)
    design: Design
    replicates: int

    @property
    def change(self) -> str:
        """The settings in which it differs."""
        names = ("n_groups", "filler_tokens", "width")
        changed = {
            name: value for name in names if (value := getattr(self.design, name)) != getattr(self.like.design, name)
        }
        if self.replicates != self.like.replicates:
            changed["replicates"] = self.replicates
        return ", ".join(f"{name}: {value}" for name, value in changed.items())


@dataclass(frozen=True)
class Way:
    """What would decide a claim in one condition, or why nothing would."""

    text: str
    runs: Sequence[Wanted] = ()  # all that it takes, if that can be said exactly
    outcome: Outcome = "undecided"  # to which it leads if the true effect is the one seen


@dataclass(frozen=True)
class Check:
    """An estimate, and the open range in which a claim needs it."""

    what: str
    estimate: Estimate
    above: float
    below: float = inf
    sides: tuple[float, ...] = ()  # the two values, if the estimate is their difference
    obstacle: str = ""  # why the run could not have shown the effect, so that the check may hold but cannot fail
    way: Way | None = None  # past that obstacle
    runs: tuple[Result, ...] = field(default=(), repr=False, compare=False)  # the one or two that it rests on
    parts: tuple[Estimate, ...] = ()  # each run's own estimate, if there are two
    is_of_a_fit: bool = False  # whether it is made from the cells' means, which a greater width sharpens

    def hindered(self, is_so: bool, obstacle: str, way: Way) -> "Check":
        """With this obstacle, if it is there and the check has none yet."""
        return replace(self, obstacle=obstacle, way=way) if is_so and not self.obstacle else self

    def contains(self, estimate: Estimate) -> np.ndarray:
        """Whether the range holds the whole interval."""
        return (self.above < estimate.low) & (estimate.high < self.below)

    def excludes(self, estimate: Estimate) -> np.ndarray:
        return (estimate.high <= self.above) | (estimate.low >= self.below)

    @property
    def leaning(self) -> Outcome:
        """Where its value lies, whatever the interval."""
        return "holds" if self.above < self.estimate.value < self.below else "fails"

    @property
    def slack(self) -> float:
        """How far inside the range the interval lies, or the value if there is no interval."""
        low, high = np.nan_to_num([self.estimate.low, self.estimate.high], nan=float(self.estimate.value))
        return min(low - self.above, self.below - high)

    @property
    def outcome(self) -> Outcome:
        """Without an interval both bounds are NaN, and so neither test passes."""
        if np.isnan(self.estimate.value):
            return "not run"
        if self.contains(self.estimate):
            return "holds"
        return "fails" if self.excludes(self.estimate) and not self.obstacle else "undecided"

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
