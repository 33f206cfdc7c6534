"""The gate rule: whether a model can do a task at one target and n, and at which layer it is patched there."""

from dataclasses import asdict, replace

from bindlib.analysis.localization import RETRIEVAL_RISE, Localization, retrieval_start
from bindlib.rules.fetch import open_runner
from bindlib.rules.job import making
from bindlib.rules.localize import localize
from bindlib.running.endings import Ending, choose_ending
from bindlib.running.evaluator import Clean, Evaluator
from bindlib.running.runner import Runner
from bindlib.store.files import read_record, write_record
from bindlib.store.verdicts import LOW_ACCURACY, Localized, Rise, Verdict
from bindlib.study.batches import Batch
from bindlib.study.designed import require_same_commit
from bindlib.study.jobs import Condition

_LOW_MASS = 0.5


def gate(batch: Batch) -> None:
    model, runner = batch.model, open_runner(batch.model)
    if not model.needs_localizing:
        localize(model)  # which then only writes down the config's word
    localized = Localized(**read_record(model.localized))
    require_same_commit(runner, localized.commit)
    for condition in batch.work:
        with making(condition.verdict):
            _judge(condition, localized, replace(runner, folders=set()))


def _judge(condition: Condition, localized: Localized, runner: Runner) -> None:
    model, task, config = condition.model, condition.task, condition.model.config
    evaluator = Evaluator(runner, model.settings, config.gate, condition.n_groups)
    clean = evaluator.clean(task, condition.t_entity, localized.style)
    failure = _failure(clean, localized, evaluator, model.localization_task.name)
    layer, rises, warnings = localized.layer, [], _warnings(clean, evaluator)
    ending = Ending(model.settings.given_offsets or (-1,))
    if not failure:
        near = None if condition.is_localization else localized.layer
        found = evaluator.sweep(task, condition.sweeps, localized.style, config.localization.replicates, near)
        layer, rises = _layer(localized, found), found.rises
        if layer is not None:
            ending = choose_ending(evaluator, clean.dataset, layer, found, config.localization)
            warnings += _layer_warnings(layer, found, localized, evaluator)
            warnings += [ending.warning] if ending.warning else []
    lexicon = clean.dataset.lexicon
    verdict = Verdict(
        localized=localized,
        failure=failure,
        form=clean.dataset.prompting.form,
        n_groups=evaluator.n_groups,
        accuracy=clean.accuracy,
        accuracy_interval=clean.interval,
        mass=clean.mass,
        top_tokens=clean.top_tokens,
        copied=next((rise.copied for rise in rises if rise.layer == layer), None),
        warnings=warnings,
        pools=dict(zip(task.roles, map(list, lexicon.pools), strict=True)),
        dropped=lexicon.dropped,
        example=clean.example,
        example_answer=clean.example_answer,
        layer=layer,
        layer_failure=localized.failure,
        rises=rises,
        runs=sorted(evaluator.runner.folders),
        all_forms=clean.dataset.prompting.all_forms,
        offsets=list(ending.offsets),
        unjudged=ending.unjudged,
    )
    write_record(condition.verdict, asdict(verdict))


def _failure(clean: Clean, localized: Localized, evaluator: Evaluator, localization_task: str) -> str | None:
    limits, n = evaluator.gate, evaluator.n_groups
    if clean.passes(limits):
        return None
    failure = f"Its clean accuracy is {clean.accuracy:.2f} at n = {n}"
    failure += f", under the gate's {limits.min_accuracy:g}." if clean.accuracy < limits.min_accuracy else "."
    if clean.is_unread(limits):
        failure += (
            f" It does not write its answer next, and the gate asks for {limits.min_mass:g}: {clean.what_it_writes}."
        )
    if len(localized.accuracy_by_style) > 1:
        by_style = ", ".join(f"{style} {value:.2f}" for style, value in localized.accuracy_by_style.items())
        failure += f" Accuracy by prompt style, on {localization_task} at its last target: {by_style}."
    return failure


def _layer(localized: Localized, found: Localization) -> int | None:
    """The condition's ℓ is the model's, unless that was found and comes too late here."""
    if localized.layer is None or localized.layer_is_set or found.layer is None:
        return localized.layer
    return min(localized.layer, found.layer)


def _warnings(clean: Clean, evaluator: Evaluator) -> list[str]:
    warnings = []
    if clean.accuracy < evaluator.gate.warn_accuracy:
        warnings.append(f"{LOW_ACCURACY} {clean.accuracy:.2f} at n = {evaluator.n_groups}.")
    if clean.dataset.prompting.all_forms:
        warnings.append("no one form holds most of the probability, so each candidate is scored by all of its forms.")
    if clean.mass < _LOW_MASS:
        warnings.append(f"{clean.what_it_writes}.")
    if evaluator.settings.prompt == "auto" and (fault := clean.dataset.tokenization.chat_fault):
        warnings.append(f"no chat style was tried, since {fault}")
    return warnings


def _layer_warnings(layer: int, found: Localization, localized: Localized, evaluator: Evaluator) -> list[str]:
    warnings, n = [], evaluator.n_groups
    if layer != localized.layer:
        warnings.append(
            f"retrieval begins early at n = {n}, so ℓ is {layer} here, and not the model's {localized.layer}."
        )
    if doubt := _doubt(layer, found.rises):
        warnings.append(f"at n = {n} {doubt}, so part of the reflexive effect may be the retrieved answer itself.")
    if (published := evaluator.settings.published_layer) is not None:
        warnings.append(f"ℓ is {layer} here, and {published} in published work.")
    return warnings


def _doubt(layer: int, rises: list[Rise]) -> str | None:
    """Why the layer is not shown to come before retrieval, if it is not."""
    so_far = [rise for rise in rises if rise.layer <= layer]
    if not so_far or so_far[-1].layer != layer:
        return "ℓ could not be tested for retrieval"
    start, rise = retrieval_start(rises), so_far[-1]
    if start is not None and start <= layer:
        return f"retrieval begins at layer {start}, but the config sets ℓ = {layer}"
    if rise.copied is not None and rise.copied > (chance := 1 / (rise.n + 1)):
        return (
            f"an answer absent from the original is copied {rise.copied:.2f} of the time at ℓ (chance is {chance:.2f})"
        )
    if start is None:
        return f"an absent answer's logit never stays {RETRIEVAL_RISE} higher, which would show where retrieval begins"
    if (peak := max(so_far, key=lambda rise: rise.value)).value > RETRIEVAL_RISE:
        return f"layer {peak.layer} raises an absent answer's logit by {peak.value:.1f}, though that falls back later"
    if rise.high is not None and rise.high > RETRIEVAL_RISE:
        interval = f"{rise.value:.1f} [{rise.low:.1f}, {rise.high:.1f}]"
        return f"ℓ raises an absent answer's logit by {interval}, where {RETRIEVAL_RISE} counts as retrieval"
    return None
