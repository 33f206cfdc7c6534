"""Marks: names for the positions of a pair, so that one name serves across templates and lengths."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from bindlib.errors import BindlibError
from bindlib.tasks.tokens import Tokenization

Mark = int | str  # a token's index, or a text that stands for its last token
Marks = dict[str, list[Mark]]  # for the original and for the counterfactual

_RESERVED = ("all", "each", "last")


def read_marks(given: Any) -> Marks:
    """One mark serves both prompts. A frame gives null for a mark that only other pairs have."""
    if not isinstance(given, Mapping):
        raise BindlibError(f'its `marks` are {given!r:.80}. Give a mapping, such as {{"subject": "keys", "verb": 4}}.')
    marks = {}
    for name, value in ((name, value) for name, value in given.items() if value is not None):
        if not isinstance(name, str) or name in _RESERVED or is_index(name):
            raise BindlibError(f"it has a mark named {name!r}. Name it by a word other than {', '.join(_RESERVED)}.")
        both = list(value) if hasattr(value, "__iter__") and not isinstance(value, str | Mapping) else [value] * 2
        if len(both) != 2 or not all(map(_is_mark, both)):
            raise BindlibError(
                f"its mark {name!r} is {value!r:.80}. Give a text or a token's index, or a list of one for each prompt."
            )
        marks[name] = [mark if isinstance(mark, str) else int(mark) for mark in both]
    return marks


def located(marks: Marks, prompts: tuple[str, str], tokenization: Tokenization) -> dict[str, tuple[int, int]]:
    """Each mark's position in the original and in the counterfactual."""
    spans = [tokenization.spans(prompt) for prompt in prompts] if marks else []

    def position(name: str, side: int) -> int:
        mark, where = marks[name][side], ("original", "counterfactual")[side]
        if isinstance(mark, int):
            if not -len(spans[side]) <= mark < len(spans[side]):
                raise BindlibError(f"its mark {name!r} is {mark}, but its {where} has {len(spans[side])} tokens.")
            return mark % len(spans[side])
        if len(ends := _ends_of(mark, prompts[side])) != 1:
            found = f"stands {len(ends)} times" if ends else "is no word or words"
            remedy = "Add the words before it, or give its index" if ends else "Correct it, or give one for each prompt"
            raise BindlibError(f"its mark {name!r} is {mark!r}, which {found} in its {where}. {remedy}.")
        return max((at for at, (start, stop) in enumerate(spans[side]) if start < min(ends[0], stop)), default=0)

    return {name: (position(name, 0), position(name, 1)) for name in sorted(marks)}


def is_index(name: str) -> bool:
    """Whether a position, in a column of texts, is a token's index. No mark is named like one."""
    return bool(re.fullmatch(r"-?\d+", name))


def _is_mark(value: Any) -> bool:
    return (
        bool(value.strip()) if isinstance(value, str) else isinstance(value, Integral) and not isinstance(value, bool)
    )


def _ends_of(text: str, prompt: str) -> list[int]:
    """Where each occurrence ends, without those inside a longer word, such as "Ann" in "Anna"."""

    def parts_word(at: int) -> bool:
        # A script without capitals may have no spaces either, so its words can end anywhere.
        return 0 < at < len(prompt) and all(
            one.isdigit() or one.lower() != one.upper() for one in prompt[at - 1 : at + 1]
        )

    starts = (found.start() for found in re.finditer(f"(?={re.escape(text)})", prompt))
    return [
        start + len(text.rstrip()) for start in starts if not parts_word(start) and not parts_word(start + len(text))
    ]
