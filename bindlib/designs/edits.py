"""`Site` and `Edit`: how a user says what to change in a run, for any prompt."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from bindlib.errors import BindlibError
from bindlib.store.schemas import BY_HEAD, MODULE

MAX_EDITS = 10_000  # of one row
SOURCES = ("counterfactual", "zero", "mean")

Positions = str | tuple[int | str, ...]  # "all", or some indices and marks


@dataclass(frozen=True)
class Site:
    """A part of a block at some tokens.

    `kind` is "residual", "attention" (all heads' outputs), "module:" and the name of a submodule, or one that has a
    `head`, which is a number or a list: "heads" (their outputs), "query", "key", "value" or "pattern".
    `positions` is "all", or one or a list of: a token's index (from the end if negative), "last", a mark.
    """

    kind: str
    layer: int
    head: Any = None
    positions: Any = "all"

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or not self.kind.removeprefix(MODULE):
            raise BindlibError(
                f'A site\'s kind is {self.kind!r:.80}. Give residual, {", ".join(BY_HEAD)}, or "module:" and a name.'
            )
        if not _is_whole(self.layer):
            raise BindlibError(f"A site's layer is {self.layer!r:.80}. Give a block's index.")
        object.__setattr__(self, "layer", int(self.layer))
        if self.head is not None:
            heads = _several(self.head)
            if self.kind not in BY_HEAD or not heads or not all(map(_is_whole, heads)) or len(set(heads)) < len(heads):
                raise BindlibError(
                    f"head is {self.head!r:.80}. Give distinct numbers, and only with the kinds {', '.join(BY_HEAD)}."
                )
            object.__setattr__(self, "head", int(heads[0]) if _is_whole(self.head) else tuple(map(int, heads)))
        object.__setattr__(self, "positions", _positions(self.positions, "positions"))

    @property
    def heads(self) -> tuple[int, ...]:
        """None stands for all."""
        return () if self.head is None else _several(self.head)

    @property
    def name(self) -> str:
        """As `schemas.EDITS` has it. An unknown kind is taken for a submodule, so that the model can list its own."""
        usual = {"residual": "residual", "attention": "heads"} | {kind: kind for kind in BY_HEAD}
        return usual.get(self.kind, MODULE + self.kind.removeprefix(MODULE))

    @property
    def words(self) -> str:
        """Such as "value 8.6 at S2"."""
        heads = "." + ",".join(map(str, self.heads)) if self.heads else ""
        where = "" if isinstance(self.positions, str) else " at " + ", ".join(map(str, self.positions))
        return f"{self.kind} {self.layer}{heads}{where}"

    def require_fit(self, n_layers: int, n_heads: int) -> None:
        if not 0 <= self.layer < n_layers:
            raise BindlibError(f"A site's layer is {self.layer}, but the model has the layers 0 to {n_layers - 1}.")
        if self.name in BY_HEAD and not n_heads:
            raise BindlibError(f"A site's kind is {self.kind!r}, but the model has no attention heads. Choose another.")
        if outside := [head for head in self.heads if not 0 <= head < n_heads]:
            raise BindlibError(f"A site's head is {outside[0]}, but the model has the heads 0 to {n_heads - 1}.")


@dataclass(frozen=True, eq=False)
class Edit:
    """Replace a site's states by a `source` ("counterfactual", "zero", "mean" or an array), `add` an array to them,
    or `scale` them by a number.

    An array is [width], or [position, width]. With a `basis`, [width, rank], only what lies in its span changes.
    With `cut`, some positions, the tokens of an "attention" site do not attend to those in that layer.
    """

    site: Site
    source: Any = "counterfactual"
    _: KW_ONLY
    add: Any = None
    basis: Any = None
    cut: Any = None
    scale: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.site, Site):
            raise BindlibError(f'An edit\'s site is {self.site!r:.80}. Give a Site, such as Site("residual", 6).')
        has_source = not isinstance(self.source, str) or self.source != "counterfactual"
        if has_source + (self.add is not None) + (self.cut is not None) + (self.scale is not None) > 1:
            raise BindlibError("An edit takes one of `source`, `add`, `scale` and `cut`. Make it two edits.")
        if self.scale is not None:
            if not isinstance(self.scale, Real) or isinstance(self.scale, bool) or not math.isfinite(self.scale):
                raise BindlibError(f"scale is {self.scale!r:.80}. Give one finite number.")
            object.__setattr__(self, "scale", float(self.scale))
        if isinstance(self.source, str) and self.source not in SOURCES:
            raise BindlibError(f"source is {self.source!r}. Give an array, or one of: {', '.join(SOURCES)}.")
        if self.cut is not None and (self.site.kind != "attention" or self.basis is not None):
            raise BindlibError(
                '`cut` hides tokens from all heads of a layer. Give it a Site("attention", …), and no basis.'
            )
        if self.site.kind == "pattern" and self.basis is not None:
            raise BindlibError("A pattern has a number for each token, so no basis fits it. Leave the basis out.")
        for name in ("source", "add"):
            if (given := getattr(self, name)) is not None and (name == "add" or not isinstance(given, str)):
                object.__setattr__(self, name, np.atleast_2d(_numbers(given, name)).astype(np.float32))
        if self.basis is not None:
            object.__setattr__(self, "basis", orthonormal(self.basis))
        if self.cut is not None:
            object.__setattr__(self, "cut", _positions(self.cut, "cut"))

    @property
    def takes(self) -> str | None:
        """Which of the `SOURCES` it writes, if any."""
        is_replacing = self.add is None and self.cut is None and self.scale is None
        return self.source if isinstance(self.source, str) and is_replacing else None


@dataclass(frozen=True)
class Edits:
    """Some edits that are made at once. They may hold arrays, so a fingerprint stands for them in a run's hash."""

    listed: tuple[Edit, ...] = field(default=(), compare=False, repr=False)
    fingerprint: str = ""

    @staticmethod
    def of(given: Any) -> "Edits":
        listed, hashed = as_list(given), hashlib.sha256()
        # An edit that scales nothing must keep the fingerprint under which its results are stored.
        fields = ((name, value) for edit in listed for name, value in vars(edit).items())
        for value in (value for name, value in fields if name != "scale" or value is not None):
            hashed.update(repr((value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value).encode())
        return Edits(tuple(listed), hashed.hexdigest())

    @property
    def averaged(self) -> list[Site]:
        return [edit.site for edit in self.listed if edit.takes == "mean"]

    def require_fit(self, n_layers: int, n_heads: int) -> None:
        for edit in self.listed:
            edit.site.require_fit(n_layers, n_heads)


def as_list(given: Any) -> list[Edit]:
    """A site alone stands for its patch from the counterfactual."""
    items = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if wrong := [item for item in items if not isinstance(item, Site | Edit)]:
        raise BindlibError(f"{wrong[0]!r:.80} is neither a Site nor an Edit. Give a list of those.")
    if len(items) > MAX_EDITS:
        raise BindlibError(f"There are {len(items):,} edits at once, over the limit of {MAX_EDITS:,}.")
    return [Edit(item) if isinstance(item, Site) else item for item in items]


def orthonormal(basis: Any) -> np.ndarray:
    """[width, rank], with the span of the given columns."""
    columns = _numbers(basis, "basis")
    columns = columns[:, None] if columns.ndim == 1 else columns
    if np.linalg.matrix_rank(columns, rtol=1e-6) < columns.shape[1]:
        raise BindlibError(
            f"basis has the shape {columns.shape}, and its columns are not independent. Remove those that the "
            "others span."
        )
    return np.linalg.qr(columns)[0].astype(np.float32)


def _numbers(given: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(given.detach().cpu().double() if hasattr(given, "detach") else given, np.float64)
    except (TypeError, ValueError):
        raise BindlibError(f"{name} is a {type(given).__name__}. Give an array of numbers.") from None
    if array.ndim not in (1, 2) or not array.size or not np.isfinite(array).all():
        raise BindlibError(f"{name} has the shape {array.shape}. Give finite numbers, in one or two dimensions.")
    return array


def _positions(given: Any, name: str) -> Positions:
    if isinstance(given, str) and given == "all":
        return given
    items = _several(given)
    if not items or not all(
        _is_whole(item) or (isinstance(item, str) and item not in ("all", "each")) for item in items
    ):
        raise BindlibError(f'{name} is {given!r:.80}. Give "all", "last", a token\'s index, a mark, or a list of them.')
    return tuple(-1 if item == "last" else item if isinstance(item, str) else int(item) for item in items)


def _several(given: Any) -> tuple[Any, ...]:
    given = given.tolist() if hasattr(given, "tolist") else given
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
