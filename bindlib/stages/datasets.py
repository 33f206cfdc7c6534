"""The dataset rule: build a run's first replicate from the tokenizer alone, before any costly job."""

from bindlib.errors import BindlibError
from bindlib.stages.fetch import open_lab
from bindlib.stages.lab import longest_prompt
from bindlib.store.files import write_record
from bindlib.store.specs import FORMS, Prompting, Style, canonical, from_the_end
from bindlib.study.config import ModelConfig
from bindlib.study.jobs import Planned


def promptings(settings: ModelConfig, style: Style) -> list[Prompting]:
    """One per scored form that the settings leave open."""
    forms = FORMS if settings.form == "auto" else (settings.form,)
    return [Prompting(style, form, settings.instruction, from_the_end(settings.offsets)) for form in forms]


def try_dataset(run: Planned) -> None:
    """Fails if no style and form that the model might be given leaves enough words and fits its context."""
    subject = run.condition.subject
    lab, settings, faults = open_lab(subject), subject.settings, []
    styles = lab.fetched.tokenization.styles[::-1] if settings.prompt == "auto" else (settings.prompt,)
    layer = 0 if settings.layer == "auto" else settings.layer
    for prompting in (prompting for style in styles for prompting in promptings(settings, style)):
        try:
            dataset = lab.dataset(run.condition.task, run.design, prompting, layer)
            longest = longest_prompt(lab.draw(dataset, 0)) if dataset.layers else None
        except BindlibError as fault:
            faults.append(fault)
        else:
            tried = {"design": canonical(run.design), "prompting": canonical(prompting)}
            write_record(run.dataset, tried | {"longest_prompt": longest, "dropped": dataset.lexicon.dropped})
            return
    raise faults[0]
