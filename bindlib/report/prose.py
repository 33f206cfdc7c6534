"""What the report says in sentences: each model's finding, and the methods paragraph."""

from collections.abc import Mapping, Sequence
from typing import Any

from bindlib import __version__
from bindlib.analysis.effects import NO_EFFECT, tokens_name
from bindlib.analysis.localization import RETRIEVAL_RISE
from bindlib.figures.settings import run_settings
from bindlib.report.summary import ConditionSummary, ModelSummary
from bindlib.report.typeset import number
from bindlib.store.results import Result
from bindlib.store.setups import spelled

_DESIGNS = {
    "crossed": "The crossed design pairs every original prompt with every counterfactual of the same words.",
    "paired": "The paired design draws a counterfactual for each original prompt.",
}


def headline(model: ModelSummary) -> ConditionSummary | None:
    """The condition that stands for a model: its first task's last target and largest n, whatever the result there."""
    measured = [condition for condition in model.conditions if condition.shares]
    first = [condition for condition in measured if condition.task == measured[0].task]
    return max(first, key=lambda condition: (condition.t_entity, condition.n), default=None)


def finding(model: ModelSummary, condition: ConditionSummary) -> str:
    """The numbers of one condition, and then how the claims came out over all."""
    verdict, middle, n = condition.verdict, condition.middle, condition.n
    sentences = [
        f"On {condition.task}, with {n} groups and the {condition.target}, {model.name} answers "
        f"{condition.accuracy.value:.0%} of the questions rightly."
    ]
    if condition.ends and middle:
        first, last = (f"{share:.0%}" for share in condition.ends)
        others = [f"{share:.0%} {_verb(effect)}" for effect, share in middle.items() if effect != "positional"]
        sentences += [
            f"After the patch of {tokens_name(verdict.offsets)} at layer {verdict.layer} of "
            f"{model.localized.n_layers}, its answer follows the position "
            f"{first} of the time for the first group, {middle['positional']:.0%} in the middle of the list and {last} "
            f"for the last, where a guess would hit {1 / n:.0%}.",
            f"Of the answers in the middle, {_listed(others)}.",
        ]
    if condition.fit:
        full, uniform = (number(float(score.value)) for score in condition.fit)
        sentences.append(
            f"A mixture of the three mechanisms predicts its distribution of answers with a similarity (JSS) of "
            f"{full}, where 1 is perfect and a uniform guess reaches {uniform}."
        )
    if verdict.unjudged:
        sentences.append("Too many of these patches have no effect for any claim to be judged on them.")
    return " ".join([*sentences, _tally(model)])


def _tally(model: ModelSummary) -> str:
    verbs = {
        "holds": ("holds", "hold"),
        "fails": ("fails", "fail"),
        "undecided": ("is undecided", "are undecided"),
        "not run": ("was not run", "were not run"),
    }
    counts = {outcome: model.tally[outcome] for outcome in verbs if model.tally[outcome] or outcome == "holds"}
    parts = [f"{count} {verbs[outcome][count != 1]}" for outcome, count in counts.items()]
    return f"Of the paper's {len(model.judgements)} claims, over all its conditions, {_listed(parts)}."


def _verb(effect: str) -> str:
    named = {"mixed": "follow none of the three (mixed)", NO_EFFECT: "keep the original's answer"}
    return named.get(effect, f"follow the {effect} mechanism")


def methods(models: Sequence[ModelSummary]) -> str:
    """Of the runs at ℓ that the first page's table shows."""
    gate = models[0].setup.gate
    sentences = [
        f"We ran the TargetRebind intervention of Gur-Arieh, Geva and Geiger (2025) with bindlib {__version__}."
    ]
    sentences += [sentence for model in models for sentence in _of_model(model)]
    kinds = {condition.run.design.kind for model in models for condition in model.conditions if condition.run}
    sentences += [text for kind, text in _DESIGNS.items() if kind in kinds]
    if gate:
        sentences += _of_gate(gate, [condition for model in models for condition in model.conditions])
    sentences.append(
        "A patch counted as positional, lexical or reflexive if that mechanism's candidate had the highest logit, "
        "among the patches in which the mechanisms and the original question point at different groups. Intervals "
        "are 95% jackknife intervals over replicates, which are independent draws of words and prompts; those of "
        "shares take Wilson's form."
    )
    return " ".join(sentences)


def _of_gate(gate: Mapping[str, Any], conditions: Sequence[ConditionSummary]) -> list[str]:
    if gate["min_accuracy"] == 0:  # which turns off the test of mass too
        return ["No condition was left out for its clean accuracy, or for its candidates' probability."]
    rule = (
        f"its clean accuracy, over {gate['replicates'] * gate['contexts']} contexts, reached {gate['min_accuracy']:g}"
    )
    if gate["min_mass"] > 0:
        rule += f" and its candidates held {gate['min_mass']:g} of the probability or more"
    sizes = sorted({one.verdict.n_groups for one in conditions if one.run and one.verdict.n_groups > one.n})
    return [
        f"A condition was kept if {rule}.",
        *(
            f"Runs with fewer than {n} groups were judged at n = {n}, and took ℓ and the tokens from there."
            for n in sizes
        ),
    ]


def _of_model(model: ModelSummary) -> list[str]:
    setup, found = model.setup, model.localized
    rule = f"the last before the patch raises the logit of an answer absent from the original by {RETRIEVAL_RISE:g}"
    how = "set beforehand" if found.layer_is_set else rule
    sentences = [
        f"We used {setup.name or model.name} in {', '.join(filter(None, [setup.dtype, spelled(setup.others)]))}."
    ]
    runs: dict[str, list[str]] = {}
    for condition in model.conditions:
        if condition.run:
            place = f"{_place(condition)} and ℓ = {condition.verdict.layer}"
            runs.setdefault(_how(condition.run), []).append(place)
    if runs:
        sentences.append(f"We patched the input of layer ℓ of its {found.n_layers}, counted from 0, which was {how}.")
    sentences += [f"We ran {_listed(places)}, {done}." for done, places in runs.items()]
    if unjudged := [_place(one) for one in model.conditions if one.run and one.verdict.unjudged]:
        sentences.append(f"Too many patches had no effect in {_listed(unjudged)}, so no claim was judged on them.")
    if dropped := [_place(one) for one in model.conditions if one.failure]:
        sentences.append(f"Left out for failing the gate, or for want of a layer, were {_listed(dropped)}.")
    return sentences


def _place(condition: ConditionSummary) -> str:
    return f"{condition.task} at the {condition.target} with n = {condition.n}"


def _how(run: Result) -> str:
    scored = "the first tokens of all its forms together" if run.verdict.all_forms else "the first token of one form"
    return (
        f"patching {tokens_name(run.verdict.offsets)} and scoring each candidate by {scored}, "
        f"under these settings: {spelled(run_settings(run))}"
    )


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
