"""The gate rule: whether a model can do a task at one target and n well enough for its effects to mean anything."""

from dataclasses import asdict

from bindlib.analysis.localization import copy_rate
from bindlib.stages.fetch import open_lab
from bindlib.stages.readout import Clean, Examiner
from bindlib.store.files import read_record, write_record
from bindlib.store.verdicts import Localized, Verdict
from bindlib.study.jobs import Condition
from bindlib.study.preparation import COPY_REPLICATES, copy_design

_LOW_MASS = 0.5


def gate(condition: Condition) -> None:
    subject, task, config = condition.subject, condition.task, condition.subject.config
    localized = Localized(**read_record(subject.localized))
    examiner = Examiner(open_lab(subject, localized), subject.settings, config.gate, condition.n_groups)
    clean = examiner.clean(task, condition.t_entity, localized.style)
    failure = _failure(clean, localized, examiner, subject.localization_task.name)
    copied = None if failure or localized.layer is None else _copied(examiner, clean, localized)
    lexicon = clean.dataset.lexicon
    verdict = Verdict(
        localized=localized,
        failure=failure,
        form=clean.dataset.prompting.form,
        n_groups=examiner.n_groups,
        accuracy=clean.accuracy,
        accuracy_interval=clean.interval,
        mass=clean.mass,
        top_tokens=clean.top_tokens,
        copied=copied,
        warnings=_warnings(clean, copied, localized, examiner),
        pools=dict(zip(task.roles, map(list, lexicon.pools), strict=True)),
        dropped=lexicon.dropped,
        example=clean.example,
        example_answer=clean.example_answer,
        runs=sorted(examiner.lab.folders),
    )
    write_record(condition.verdict, asdict(verdict))


def _failure(clean: Clean, localized: Localized, examiner: Examiner, localization_task: str) -> str | None:
    if clean.accuracy >= (floor := examiner.gate.min_accuracy):
        return None
    failure = f"Its clean accuracy is {clean.accuracy:.2f} at n = {examiner.n_groups}, under the gate's {floor:g}."
    if len(localized.accuracy_by_style) > 1:
        by_style = ", ".join(f"{style} {value:.2f}" for style, value in localized.accuracy_by_style.items())
        failure += f" Accuracy by prompt style, on {localization_task} at its last target: {by_style}."
    return failure


def _copied(examiner: Examiner, clean: Clean, localized: Localized) -> float | None:
    """This never chooses ℓ, so that the test of §3.4 stays independent."""
    plain = clean.dataset
    design = copy_design(examiner.gate, examiner.n_groups, plain.design.t_entity)
    prompting = examiner.prompting(plain.task, design.t_entity, localized.style)
    dataset = examiner.lab.dataset(plain.task, design, prompting, localized.layer)
    return float(copy_rate(examiner.run(dataset, COPY_REPLICATES)).value) if dataset.has_enough_words else None


def _warnings(clean: Clean, copied: float | None, localized: Localized, examiner: Examiner) -> list[str]:
    warnings, published = [], examiner.settings.published_layer
    if clean.accuracy < examiner.gate.warn_accuracy:
        warnings.append(f"clean accuracy is only {clean.accuracy:.2f} at n = {examiner.n_groups}.")
    if clean.mass < _LOW_MASS:
        written = ", ".join(map(repr, clean.top_tokens))
        warnings.append(f"the candidates hold only {clean.mass:.2g} of the probability; it mostly writes {written}.")
    if copied is not None and copied > (chance := 1 / (examiner.n_groups + 1)):
        warnings.append(
            f"an answer absent from the original is copied {copied:.2f} of the time at ℓ (chance is "
            f"{chance:.2f}), so part of the reflexive effect may be the retrieved answer itself."
        )
    if published is not None and localized.layer is not None:
        warnings.append(f"ℓ is {localized.layer} here, and {published} in published work.")
    return warnings
