"""The kinds of question, by the names of their Python calls, and how each is made from a user's settings."""

from collections.abc import Callable, Mapping
from functools import partial
from inspect import signature
from typing import Any

from bindlib.circuits.finding import FindCircuit
from bindlib.circuits.interventions import Interventions
from bindlib.circuits.keeping import KeepOnly
from bindlib.circuits.questions import Question
from bindlib.circuits.reading import Lens, Recording
from bindlib.circuits.scan import Scan
from bindlib.designs.edits import Edits, Site
from bindlib.errors import BindlibError, within

KINDS: dict[str, Callable[..., Question]] = {
    "scan": partial(Scan, site="residual", positions="each", layers=None),
    "intervene": Interventions.of,
    "keep_only": KeepOnly,
    "find_circuit": FindCircuit,
    "record": Recording,
    "lens": Lens,
}


def question_of(kind: str, settings: Mapping[str, Any]) -> Question:
    """What is None is left at its default."""
    given, known = (
        {name: value for name, value in settings.items() if value is not None},
        signature(KINDS[kind]).parameters,
    )
    if unknown := [name for name in given if name not in known]:
        raise BindlibError(f"`{unknown[0]}` is no setting of the kind {kind}. Choose from: {', '.join(known)}.")
    if missing := [name for name, one in known.items() if one.default is one.empty and name not in given]:
        raise BindlibError(f"The kind {kind} needs `{missing[0]}`. Add it.")
    for name in given.keys() & _READERS:
        with within(f"In `{name}`"):
            given[name] = _READERS[name](given[name])
    return KINDS[kind](**given)


def _positions(asked: Any) -> str | tuple[int | str, ...]:
    """Beside marks, "last" keeps its name."""
    listed = [asked] if isinstance(asked, str) else asked
    if listed in (["each"], ["all"]):
        return listed[0]
    Site("residual", 0, None, listed)
    has_marks = any(isinstance(one, str) and one != "last" for one in listed)
    return tuple(dict.fromkeys(-1 if one == "last" and not has_marks else one for one in listed))


def _sites(given: Any) -> tuple[Site, ...]:
    listed = given if isinstance(given, list | tuple) else [given]
    if wrong := [one for one in listed if not isinstance(one, Site)]:
        raise BindlibError(f'{wrong[0]!r:.80} is not a Site. Give a list of those, such as [Site("value", 8, head=6)].')
    return tuple(edit.site for edit in Edits.of(listed).listed)


def _receivers(given: Any) -> Any:
    if given in ("logits", ["logits"]):
        return "logits"
    if not (sites := _sites(given)):
        raise BindlibError('it is empty. Give "logits", or a list of sites.')
    return sites


_READERS: dict[str, Callable[[Any], Any]] = {
    "positions": _positions,
    "layers": lambda layers: tuple(sorted(set(layers))),
    "sites": _sites,
    "to": _receivers,
    "edits": Edits.of,
}
