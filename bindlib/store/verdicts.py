"""What localization found for a model, and what the gate found for a condition."""

from dataclasses import dataclass, field
from typing import Any

from bindlib.store.specs import Form, Style

LOW_ACCURACY = "clean accuracy is only"  # how that warning begins


@dataclass(frozen=True)
class Localized:
    """A model's prompt style and layer ℓ. The style holds for all of its tasks; the gate may lower ℓ for one."""

    commit: str | None
    n_layers: int
    style: Style
    accuracy_by_style: dict[str, float]  # on the localization task, in the styles that were tried
    layer: int | None
    layer_is_set: bool  # by the config, and not found by the sweep
    failure: str | None  # why there is no layer
    runs: list[str] = field(default_factory=list)  # the folders behind this verdict


@dataclass(frozen=True)
class Rise:
    """How far the patch at one layer raises the logit of an answer that the original lacks."""

    layer: int
    value: float
    low: float | None
    high: float | None
    rows: int
    n: int  # the sweep's number of groups
    copied: float | None  # how often that answer beats every candidate


@dataclass(frozen=True)
class Verdict:
    """Whether a model can do a task at one target, and how its answers are read."""

    localized: Localized
    failure: str | None  # why no effects are shown; None if the condition passed
    form: Form
    n_groups: int  # at which the gate judged
    accuracy: float
    accuracy_interval: list[float] | None
    mass: float  # the candidates' mean share of the vocabulary's probability
    top_tokens: list[str]  # what the model writes most often, unrestricted
    copied: float | None  # how often an answer absent from the original is copied at ℓ
    warnings: list[str]  # sentences that every figure of this condition shows
    pools: dict[str, list[str]]  # role → usable words, in the order of the clause
    dropped: dict[str, str]  # word → why
    example: str  # a real prompt
    example_answer: str
    layer: int | None  # this condition's ℓ: the model's, or an earlier one if retrieval begins earlier here
    layer_failure: str | None  # why there is none
    rises: list[Rise]  # the evidence, by layer
    runs: list[str] = field(default_factory=list)
    all_forms: bool = False  # whether a word's other forms are scored together with `form`
    offsets: list[int] = field(default_factory=lambda: [-1])  # the tokens that are patched
    unjudged: str | None = None  # why the patches at ℓ do not bear out or refute any claim

    @property
    def passed(self) -> bool:
        return self.failure is None


def parse_verdict(stored: dict[str, Any]) -> Verdict:
    """A verdict that was stored without a layer of its own has its model's."""
    localized, rises = Localized(**stored["localized"]), [Rise(**rise) for rise in stored.get("rises", [])]
    fields: dict[str, Any] = {"layer": localized.layer, "layer_failure": localized.failure}
    return Verdict(**{**fields, **stored, "localized": localized, "rises": rises})
