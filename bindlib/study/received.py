"""A study that was unpacked shows the sender's numbers, or none: its config names files that may differ here."""

from contextlib import suppress
from typing import Any

from bindlib.errors import BindlibError
from bindlib.store.files import read_record
from bindlib.study.folders import STUDIES
from bindlib.study.jobs import RESULTS
from bindlib.study.neighbours import Neighbours

_OTHERWISE = "or name your own version with --config name=…"


def as_sent(name: str | None) -> dict[str, Any] | None:
    """The frozen inputs of the study that was unpacked under this name, if one was."""
    with suppress(OSError, BindlibError):
        if name and (frozen := read_record(STUDIES / f"{name}.json").get("unpacked")):
            return read_record(RESULTS / frozen)
    return None


def require_same_weights(sent: dict[str, Any], origins: dict[str, str]) -> None:
    for model, origin in origins.items():
        if sent["origins"].get(model, origin) != origin:
            raise BindlibError(f"This study was sent with other weights of {model}. Get the sender's, {_OTHERWISE}")


def with_files_as_sent(sent: dict[str, Any], source: str, here: Neighbours) -> Neighbours:
    """The files that a plugin reads stay behind. Its stored results need none, and no others may pass for them."""
    for path, theirs in sent.get("neighbours", {}).items():
        if sent["plugins"][path] == source:
            if foreign := [name for name, checksum in here.named.items() if checksum not in theirs["named"].values()]:
                file = foreign[0].partition("/")[2]
                raise BindlibError(
                    f"a plugin of this study names {file}, which is not the sender's. Move it, {_OTHERWISE}"
                )
            return Neighbours(here.modules, theirs["named"])
    return here
