"""The fetch rule, and the runner that later jobs open from its record."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache, partial
from typing import TYPE_CHECKING

from bindlib.errors import BindlibError, LoadError
from bindlib.running.devices import placement
from bindlib.running.runner import Runner
from bindlib.store.files import read_record, write_record
from bindlib.study.jobs import DIGESTS, StudyModel
from bindlib.study.origins import origin_of
from bindlib.study.rates import note_rate

if TYPE_CHECKING:
    from bindlib.engine.model import Model


def fetch(model: StudyModel) -> None:
    """The pin is no output of the rule, so that neither --force nor a purged cache can move the commit."""
    from bindlib.engine.sources import locate
    from bindlib.running.models import describe

    spec, pinned = model.spec, read_record(model.pin) if model.pin.exists() else {}
    fetched = describe(spec, model.settings, pinned.get("commit"))
    _require_unchanged(model)
    downloads = locate(spec.source, spec.revision, fetched.commit).downloads if fetched.commit else []
    write_record(model.pin, pinned | {"commit": fetched.commit, "downloads": downloads})
    write_record(model.fetched, {"source": spec.source, **asdict(fetched)})


def open_runner(model: StudyModel) -> Runner:
    """torch is imported, and the weights are loaded, only if the runner finds work."""
    subject = model.subject
    return Runner(
        **vars(subject),
        load=_loader(model, subject.fetched.commit),
        batch_tokens=model.config.compute.batch_tokens,
        clock=partial(note_rate, model),
    )


def _loader(model: StudyModel, commit: str | None) -> Callable[[], "Model"]:
    @cache
    def load_once() -> "Model":
        device, spread = placement(model)
        from bindlib.running.models import load

        return load(model.spec, commit, device, model.settings.stream, **spread)

    def checked() -> "Model":
        try:
            _require_unchanged(model)
            return load_once()
        except BindlibError as error:
            raise LoadError(str(error)) from None

    return checked


def _require_unchanged(model: StudyModel) -> None:
    """A folder may be overwritten while a job is queued, or while it runs on weights that are mapped from disk."""
    if origin_of(model.spec.source, DIGESTS, model.settings.options) != model.spec.origin:
        raise BindlibError(
            f"The files of {model.spec.source} have changed since the build began. Run it again once they are final."
        )
