"""The fetch rule, and the lab that later jobs open from its record."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING

from bindlib.errors import BindlibError
from bindlib.stages.devices import placement
from bindlib.stages.lab import Fetched, Lab
from bindlib.store.files import read_record, write_record
from bindlib.store.verdicts import Localized
from bindlib.study.jobs import DIGESTS, RESULTS, Subject
from bindlib.study.origins import origin_of
from bindlib.tasks.tokens import Tokenization

if TYPE_CHECKING:
    from bindlib.engine.model import Model


def fetch(subject: Subject) -> None:
    """The pin is no output of the rule, so that neither --force nor a purged cache can move the commit."""
    from bindlib.engine.sources import locate
    from bindlib.stages.models import describe

    spec, pinned = subject.spec, read_record(subject.pin) if subject.pin.exists() else {}
    fetched = describe(spec, subject.settings, pinned.get("commit"))
    _require_unchanged(subject)
    downloads = locate(spec.source, spec.revision, fetched.commit).downloads if fetched.commit else []
    write_record(subject.pin, pinned | {"commit": fetched.commit, "downloads": downloads})
    write_record(subject.fetched, {"source": spec.source, **asdict(fetched)})


def open_lab(subject: Subject, localized: Localized | None = None) -> Lab:
    """torch is imported, and the weights are loaded, only if the lab finds work."""
    stored = read_record(subject.fetched)
    del stored["source"]
    fetched = Fetched(tokenization=Tokenization(**stored.pop("tokenization")), **stored)
    if localized and localized.commit != fetched.commit:
        raise BindlibError(
            f"{subject.name} was localized at commit {localized.commit}, but is now at {fetched.commit}, and "
            "results of two commits are never mixed. Set its `revision` to the one that you want."
        )
    config = subject.config
    return Lab(
        subject.name,
        subject.spec,
        fetched,
        _loader(subject, fetched.commit),
        config.seed,
        RESULTS,
        config.compute.batch_tokens,
        subject.settings.beyond_context,
    )


def _loader(subject: Subject, commit: str | None) -> Callable[[], "Model"]:
    @cache
    def load_once() -> "Model":
        device, spread = placement(subject)
        from bindlib.stages.models import load

        return load(subject.spec, commit, device, **spread)

    def checked() -> "Model":
        _require_unchanged(subject)
        return load_once()

    return checked


def _require_unchanged(subject: Subject) -> None:
    """A folder may be overwritten while a job is queued, or while it runs on weights that are mapped from disk."""
    if origin_of(subject.spec.source, DIGESTS) != subject.spec.origin:
        raise BindlibError(
            f"The files of {subject.spec.source} have changed since the build began. Run it again once they are final."
        )
