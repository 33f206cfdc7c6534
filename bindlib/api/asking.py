"""The calls that put a question about the caller's own prompts to a model, in memory."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from bindlib.api.answers import Circuit, InterventionResult, LensResult, Recording, ScanResult
from bindlib.api.models import LoadedModel, running, within
from bindlib.circuits.kinds import question_of
from bindlib.circuits.questions import answer
from bindlib.errors import BindlibError
from bindlib.store.results import Tables
from bindlib.study.config import Settings, validate
from bindlib.tasks.pair_files import SUFFIXES
from bindlib.tasks.pairs import read_pairs

Positions = str | int | Iterable[int | str]
Layers = int | Iterable[int] | None

_OBJECTS = ("sites", "to", "edits", "interventions")  # in Python these hold sites and edits, which check themselves


def scan(
    model: LoadedModel,
    pairs: Any,
    site: str = "residual",
    positions: Positions = "each",
    layers: Layers = None,
    *,
    source: str = "counterfactual",
    metric: str = "logit_difference",
    to: Any = None,
    method: str = "exact",
    steps: int | None = None,
    checks: int | None = None,
    basis: Any = None,
) -> ScanResult:
    """Write each counterfactual's states into its original, one layer and one position or head at a time.

    `pairs` is a list, a data frame, or a file, with `original`, `counterfactual` and `answers`.
    `site` is "residual", "attention", "module:" and the name of a block's submodule, or one that is patched by head:
    "heads", "query", "key", "value" or "pattern".
    `positions` is "each", "all" at once, "last", or a list of indices and marks; a negative index counts from the end.
    `source` may be "mean" or "zero", to ablate. `metric` may be "log_probability", "probability" or "kl".
    With `to`, which is "logits" or some `Site`s, each patch takes only the direct path to those.
    `method="attribution"` estimates all cells from a gradient, integrated in so many `steps`, and patches the largest
    `checks` of them (10) exactly.
    With a `basis`, [hidden, rank], only the part of the residual stream within its span is patched.
    """
    if basis is not None and (site, source) != ("residual", "counterfactual"):
        raise BindlibError(
            f"site is {site!r} and source {source!r}, but a basis is one of the residual stream, for a patch from the "
            "counterfactual. Leave the basis out."
        )
    settings = {"site": site, "positions": positions, "layers": layers, "source": source, "metric": metric, "to": to}
    tables = _ask("scan", within(model, basis), pairs, **settings, method=method, steps=steps, checks=checks)
    return ScanResult(tables, basis)


def intervene(
    model: LoadedModel, pairs: Any, interventions: Mapping[str, Any], *, metric: str = "logit_difference"
) -> InterventionResult:
    """Run each pair's original under each intervention: a name with a list of `Site`s and `Edit`s, all made at once.

    `pairs` are as for `scan`. They need no counterfactual where no edit reads one.
    """
    return InterventionResult(_ask("intervene", model, pairs, interventions=interventions, metric=metric))


def keep_only(
    model: LoadedModel,
    pairs: Any,
    sites: Any,
    source: str = "mean",
    *,
    metric: str = "logit_difference",
    layers: Layers = None,
) -> InterventionResult:
    """Run each original with only these heads at their positions. All others, in `layers`, are replaced by `source`.

    MLPs always run. The summary gives the circuit's `faithfulness`, and the share of the score that is `kept`.
    """
    return InterventionResult(_ask("keep_only", model, pairs, sites=sites, source=source, metric=metric, layers=layers))


def find_circuit(
    model: LoadedModel,
    pairs: Any,
    positions: Positions | None = None,
    layers: Layers = None,
    *,
    source: str = "counterfactual",
    ablation: str = "mean",
    metric: str = "logit_difference",
    steps: int = 1,
    size: int = 64,
    joined: int = 20,
    controls: int = 3,
    held_out: float = 0.5,
    seed: int = 0,
) -> Circuit:
    """Rank heads and MLPs by attribution, patch the best `size` exactly, and join the best `joined` by path patching.

    The share `held_out` of the pairs has no part in that. On those, circuits of each size are kept alone, beside so
    many random `controls`, as by `keep_only` with `ablation` for its source.
    `positions` are by default the pairs' marks and the last token, or without marks "all".
    """
    settings = {"positions": positions, "layers": layers, "source": source, "metric": metric, "steps": steps}
    sizes = {"size": size, "joined": joined, "controls": controls, "held_out": held_out, "seed": seed}
    return Circuit(_ask("find_circuit", model, pairs, **settings, **sizes, ablation=ablation))


def record(model: LoadedModel, prompts: Any, sites: Any, edits: Any = None) -> Recording:
    """The states or attention patterns at a `Site`, or at a list of them, under any `edits`.

    `prompts` is a text, a list of texts, or pairs as for `scan`, whose originals are run.
    """
    return Recording(_ask("record", model, _as_list(prompts), sites=sites, edits=edits))


def lens(
    model: LoadedModel,
    prompts: Any,
    positions: Positions = "last",
    layers: Layers = None,
    *,
    top: int = 5,
    edits: Any = None,
) -> LensResult:
    """Each layer's own prediction: the `top` tokens, and those of any answers. `prompts` are as for `record`.

    A layer is read at its input, so the one after the last gives what the model predicts.
    """
    settings = {"positions": positions, "layers": layers, "top": top, "edits": edits}
    return LensResult(_ask("lens", model, _as_list(prompts), **settings))


def _ask(kind: str, model: LoadedModel, pairs: Any, **settings: Any) -> Tables:
    """Warnings point to the line of the caller's call."""
    objects = {name: settings.pop(name) for name in _OBJECTS if name in settings}
    checked = validate({name: _plain(value) for name, value in settings.items()}, Settings)
    question, said = question_of(kind, dict(checked) | objects), list[str]()
    texts = read_pairs(pairs, said.append, question.form)
    for warning in said:
        warnings.warn(warning, stacklevel=3)
    with running(model) as runner:
        tables = answer(question, runner, texts)
    for doubt in question.doubts(tables):
        warnings.warn(doubt, stacklevel=3)
    return tables


def _as_list(prompts: Any) -> Any:
    """A text is one prompt, unless it ends like the name of a file of them."""
    return [prompts] if isinstance(prompts, str) and not prompts.lower().endswith(SUFFIXES) else prompts


def _plain(given: Any) -> Any:
    """Ranges and arrays, as the lists that a config would hold."""
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(map(_plain, given)) if isinstance(given, Iterable) and not isinstance(given, str) else given
