"""The dataset rule: build a run's first replicate from the tokenizer alone, before any costly job."""

from bindlib.designs.subject import longest_prompt
from bindlib.errors import BindlibError
from bindlib.rules.fetch import open_runner
from bindlib.store.files import write_record
from bindlib.store.schemas import digest_of_draw
from bindlib.store.specs import canonical
from bindlib.study.jobs import Planned
from bindlib.study.preparation import promptings


def try_dataset(run: Planned) -> None:
    """Fails if no style and form that the model might be given leaves enough words and fits its context."""
    model = run.condition.model
    runner, settings, faults = open_runner(model), model.settings, []
    styles = runner.fetched.tokenization.styles[::-1] if settings.prompt == "auto" else (settings.prompt,)
    layer = 0 if settings.layer == "auto" else settings.layer
    for prompting in (prompting for style in styles for prompting in promptings(settings, style)):
        try:
            dataset = runner.dataset(run.condition.task, run.design, prompting, layer, run.kind)
            drawn = runner.draw(dataset, 0) if dataset.layers else None
        except BindlibError as fault:
            faults.append(fault)
        else:
            if drawn and run.kind.is_plugin and digest_of_draw(drawn) != digest_of_draw(runner.draw(dataset, 0)):
                raise BindlibError(
                    f"The design of {run.kind.name} draws other prompts or rows each time, so its replicates could "
                    "not be found again. Take all chance from `builder.rng`, and keep nothing between calls."
                )
            longest = drawn and longest_prompt(drawn)
            tried = {"design": canonical(run.design), "prompting": canonical(prompting)}
            write_record(run.dataset, tried | {"longest_prompt": longest, "dropped": dataset.lexicon.dropped})
            return
    raise faults[0]
