"""From a user's edits to those of a table: their positions in one pair of prompts, and what they write there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os.path import commonprefix
from typing import Any

import numpy as np
import pyarrow as pa

from bindlib.designs.edits import Edit, Positions, Site
from bindlib.errors import BindlibError
from bindlib.store.schemas import CUT, EDITS, TIMES, TO, as_edits
from bindlib.tasks.tokens import Tokenization

_POSITIONAL = ("query", "key", "pattern")  # a rotary embedding has turned the first two by their position

Means = Mapping[tuple[str, int, int], np.ndarray]  # by a site's name, its layer, and a position of the counterfactuals


@dataclass(frozen=True)
class Prompts:
    """An original and its counterfactual, as tokens."""

    tokenization: Tokenization
    original: list[int]
    counterfactual: list[int] | None
    marks: Mapping[str, tuple[list[int], list[int]]] = field(default_factory=dict)  # each one's tokens in both

    @cached_property
    def shared(self) -> int:
        return len(commonprefix([self.original, self.counterfactual or []]))

    def in_original(self, positions: Positions) -> list[int]:
        return list(dict.fromkeys(at for one in self._listed(positions) for at in self._indices(one, self.original, 0)))

    def in_both(self, positions: Positions) -> dict[int, int]:
        """Each position of the original, with the counterfactual's that goes with it."""
        other, listed = self._other, self._listed(positions)
        from_start = [one for one in listed if not isinstance(one, str) and one >= self.shared]
        if from_start or positions == "all":
            self.require_equally_long("or count `positions` from the end")
        found: dict[int, int] = {}
        for one in listed:
            own, others = self._indices(one, self.original, 0), self._indices(one, other, 1)
            if len(own) != len(others):
                raise BindlibError(
                    f"{one!r} has {len(own)} tokens in its original and {len(others)} in its counterfactual. Take "
                    "words of one length."
                )
            for at, source in zip(own, others, strict=True):
                if found.setdefault(at, source) != source:
                    raise BindlibError(
                        f"{one!r} names token {at} of its original again, with another source. Remove one."
                    )
        return found

    def require_equally_long(self, remark: str) -> None:
        if len(self.original) != len(other := self._other):
            parts = (self.tokenization.text(ids[self.shared : self.shared + 3]) for ids in (self.original, other))
            raise BindlibError(
                f"its original has {len(self.original)} tokens and its counterfactual {len(other)}. They part at token "
                f"{self.shared}, into {' and '.join(map(repr, parts))}. Make them equally long, {remark}."
            )

    def differing(self, placed: dict[str, Any]) -> set[int]:
        """Those positions of a patch from the counterfactual at which the two prompts' states can differ."""
        is_embedding = (placed["site"], placed["layer"]) == ("residual", 0)
        return {
            at
            for at, source in zip(placed["positions"], placed["source_positions"], strict=True)
            if at != source or (self.original[at] != self._other[at] if is_embedding else at >= self.shared)
        }

    @property
    def _other(self) -> list[int]:
        if self.counterfactual is None:
            raise BindlibError(
                "it has no `counterfactual`, but an edit reads one. Add it, or give that edit a `source`."
            )
        return self.counterfactual

    def sources(self, kind: str, positions: Positions) -> dict[int, int]:
        """`in_both`, for a site of this kind."""
        both = self.in_both(positions)
        if kind in _POSITIONAL and (moved := [(at, source) for at, source in both.items() if at != source]):
            raise BindlibError(
                f"its token {moved[0][0]} would take the {kind} of the counterfactual's token {moved[0][1]}, but a "
                f"{kind} holds only at its own position. Give both prompts the same positions, or patch another site."
            )
        return both

    def _listed(self, positions: Positions) -> Sequence[int | str]:
        return range(len(self.original)) if isinstance(positions, str) else positions

    def _indices(self, position: int | str, ids: list[int], side: int) -> list[int]:
        if isinstance(position, str):
            if position not in self.marks:
                known = f"only {', '.join(map(repr, self.marks))}" if self.marks else "no `marks`"
                raise BindlibError(
                    f"an edit is at the mark {position!r}, but it has {known}. Add that mark, or correct `positions`."
                )
            return self.marks[position][side]
        if not -len(ids) <= position < len(ids):
            lengths = " and ".join(str(len(some)) for some in (self.original, self.counterfactual) if some)
            raise BindlibError(f"position {position} lies outside its prompts of {lengths} tokens.")
        return [int(position % len(ids))]

    def placed(self, edit: Edit, n_heads: int = 0, means: Means | None = None) -> dict[str, Any]:
        """A row of `schemas.EDITS`. Without `means`, an edit that takes one is only checked."""
        site, row = edit.site, _row(edit)
        if edit.takes == "counterfactual":
            both = self.sources(site.kind, site.positions)
            return row | {"positions": list(both), "source_positions": list(both.values())}
        if edit.takes == "mean":
            both = self.sources(site.kind, site.positions)
            vectors = (
                [_of_heads(means[site.name, site.layer, at], site, n_heads) for at in both.values()] if means else []
            )
            return row | {"positions": list(both), "vectors": vectors}
        row["positions"] = positions = self.in_original(site.positions)
        if edit.cut is not None:
            keys = self.in_original(edit.cut)
            if blind := [at for at in positions if set(range(at + 1)) <= set(keys)]:
                raise BindlibError(
                    f"the cut leaves its token {blind[0]} nothing to attend to. Leave that position out."
                )
            return row | {"site": CUT, "cut_keys": keys}
        given = _given(edit)
        if len(given) not in (0, 1, len(positions)):
            raise BindlibError(
                f"an edit has {len(given)} vectors for {len(positions)} of its tokens. Give one, or one each."
            )
        width = (len(site.heads) or n_heads) * len(self.original)
        if site.kind == "pattern" and edit.scale is None and len(given) and width and len(given[0]) != width:
            raise BindlibError(
                f"an edit has {len(given[0])} numbers for a pattern of {width}. Give one for each head and token."
            )
        return row | {"vectors": list(given), "adds": edit.add is not None}

    def received(self, site: Site | None) -> dict[str, Any]:
        """The end of a path, as a row of `schemas.EDITS`. None stands for the logits."""
        if site is None:
            return {"site": f"{TO}logits", "positions": [-1]}
        positions = self.in_original(site.positions)
        return {"site": TO + site.name, "layer": int(site.layer), "heads": site.heads or None, "positions": positions}


def standing(edits: Sequence[Edit]) -> pa.Table:
    """`schemas.EDITS` for edits that stand in every pass, and so can depend on no prompt."""
    rows = []
    for edit in edits:
        given, positions = _given(edit), None if edit.site.positions == "all" else edit.site.positions
        is_fixed = all(isinstance(one, int) and one >= 0 for one in positions or ())
        if edit.takes not in (None, "zero") or edit.cut is not None or edit.site.kind == "pattern" or not is_fixed:
            raise BindlibError(
                f"The edit of {edit.site.words} depends on the prompt, so it cannot stand in every pass. Scale, add "
                'or write an array or zeros, at "all" or at positions from the start, and not in a pattern.'
            )
        if len(given) > 1 and len(given) != len(positions or ()):
            raise BindlibError(f"The edit of {edit.site.words} has {len(given)} vectors. Give one, or one for each.")
        rows.append(_row(edit) | {"positions": positions, "vectors": list(given), "adds": edit.add is not None})
    return pa.Table.from_pylist(rows, EDITS)


def _row(edit: Edit) -> dict[str, Any]:
    site, basis = edit.site, None if edit.basis is None else list(edit.basis.T)
    name = site.name if edit.scale is None else TIMES + site.name
    return {"site": name, "layer": int(site.layer), "heads": site.heads or None, "basis": basis}


def _given(edit: Edit) -> Any:
    """Its vectors, if it reads none from a run."""
    if edit.scale is not None:
        return [[edit.scale]]
    return edit.add if edit.add is not None else [] if edit.takes == "zero" else edit.source


def column_of(rows: Sequence[Sequence[dict[str, Any]]]) -> pa.Array:
    """The column `edits`, from each row's placed ones."""
    return as_edits(pa.Table.from_pylist([edit for row in rows for edit in row], EDITS), list(map(len, rows)))


def _of_heads(vector: np.ndarray, site: Site, n_heads: int) -> np.ndarray:
    return vector.reshape(n_heads, -1)[list(site.heads)].ravel() if site.heads else vector
