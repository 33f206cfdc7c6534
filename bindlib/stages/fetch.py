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
from bindlib.study.jobs import RESULTS, Subject
from bindlib.tasks.tokens import Tokenization

if TYPE_CHECKING:
    from bindlib.engine.model import Model


def fetch(subject: Subject) -> None:
    from bindlib.stages.models import describe

    write_record(subject.fetched, {"source": subject.spec.source, **asdict(describe(subject.spec))})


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

    return load_once
