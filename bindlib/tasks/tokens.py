"""A model's way with text: its tokenizer, its chat frame and its limits, without torch or weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from typing import Any

from tokenizers import Tokenizer, models

from bindlib.errors import BindlibError
from bindlib.store.specs import Style
from bindlib.tasks.chat import chat_frame

_OVERLAP = 48  # characters
_BEFORE = "\n0=§ZQJXzqjx"  # characters that a following text seldom merges with; a vocabulary may lack some


@dataclass(frozen=True)
class Tokenization:
    definition: str  # the tokenizer's JSON
    opening: list[int]  # what the tokenizer puts before a text: BOS, or nothing
    reserved: list[int]  # special tokens, the unknown token among them
    chat: list[str] | None  # what stands before a user's turn, and between it and the answer
    context_length: int | None
    chat_fault: str | None = None  # why the model's chat template cannot be used

    @cached_property
    def backend(self) -> Tokenizer:
        backend = Tokenizer.from_str(self.definition)
        backend.no_padding()
        backend.no_truncation()
        return backend

    @property
    def styles(self) -> tuple[Style, ...]:
        return ("paper", "prefill", "completion") if self.chat else ("completion",)

    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        """Token ids, with nothing added."""
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def encode(self, prompts: Sequence[str]) -> list[list[int]]:
        """Token ids, with the opening exactly once, whether or not the chat template wrote it."""
        return [self._lacking(ids) + ids for ids in self.pieces(prompts)]

    def encode_alike(self, prompts: Sequence[str]) -> list[list[int]]:
        """`encode`, for prompts with a long common beginning, of which only the first is tokenized whole.

        The others' endings are joined to it between two tokens that all of them and the whole first one agree on.
        That is for BPE alone: Unigram chooses between equally good splits by the rounding of all scores before them.
        """
        start = len(commonprefix(prompts)) - _OVERLAP
        if start > _OVERLAP and len(prompts) > 2 and isinstance(self.backend.model, models.BPE):
            (whole,), endings = self.encode(prompts[:1]), self.pieces([prompt[start:] for prompt in prompts])
            seam = len(commonprefix(endings)) // 2
            if seam >= 3 and whole[-len(endings[0]) + seam - 1 :] == endings[0][seam - 1 :]:
                return [whole[: seam - len(endings[0])] + ending[seam:] for ending in endings]
        return self.encode(prompts)

    def following(self, prompt: str, endings: Sequence[str]) -> list[list[int]]:
        """Each ending's tokens as they follow the prompt, or on their own if they would merge with its last token."""
        begun, *wholes = self.encode([prompt, *(prompt + ending for ending in endings)])
        return [
            whole[len(begun) :] if whole[: len(begun)] == begun else self.pieces([ending])[0]
            for ending, whole in zip(endings, wholes, strict=True)
        ]

    def spaced_as(self, ending: str, ids: list[int]) -> list[int]:
        """An ending's tokens, without the space that SentencePiece puts before a text and after a special token."""
        if _spaces(self.text(ids)) <= _spaces(ending):
            return ids
        others = (self.following(before, [ending])[0] for before in _BEFORE)
        return next((other for other in others if other and _spaces(self.text(other)) == _spaces(ending)), ids)

    def text(self, ids: Sequence[int]) -> str:
        """What these tokens add to a text. On their own, SentencePiece would drop their first space."""
        letter, written = self._letter
        return self.backend.decode([*letter, *ids], False).removeprefix(written)

    def names(self, ids: Sequence[int]) -> list[str]:
        return [self.text([token]) for token in ids]

    @cached_property
    def _letter(self) -> tuple[list[int], str]:
        (ids,) = self.pieces(["a"])
        return ids, self.backend.decode(ids, False)

    def spans(self, prompt: str) -> list[tuple[int, int]]:
        """The characters behind each token of `encode`."""
        encoding = self.backend.encode(prompt, add_special_tokens=False)
        return [(0, 0)] * len(self._lacking(encoding.ids)) + encoding.offsets

    def _lacking(self, ids: list[int]) -> list[int]:
        return [] if ids[: len(self.opening)] == self.opening else self.opening


def _spaces(text: str) -> int:
    return len(text) - len(text.lstrip(" "))


def describe_tokenizer(
    tokenizer: Any, context_length: int | None, system: str | None = None, arguments: dict[str, Any] | None = None
) -> Tokenization:
    """From a tokenizer of transformers. `system` and `arguments` are for its chat template."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise BindlibError(f"{tokenizer.name_or_path} has no fast tokenizer. Add a tokenizer.json to it.")
    plain, framed = (tokenizer("a", add_special_tokens=added)["input_ids"] for added in (False, True))
    opening = next(framed[:start] for start in range(len(framed) + 1) if framed[start:][: len(plain)] == plain)
    chat, fault = None, None
    try:
        chat = chat_frame(tokenizer, system, arguments or {}) if tokenizer.chat_template else None
    except BindlibError as error:
        fault = str(error)
    if chat is None and (system is not None or arguments):
        reason = fault or "the model has no chat template. Remove them."
        raise BindlibError(f"`system` or `template_arguments` is set for {tokenizer.name_or_path}, but {reason}")
    return Tokenization(
        definition=tokenizer.backend_tokenizer.to_str(),
        opening=opening,
        reserved=sorted(tokenizer.all_special_ids),
        chat=chat,
        context_length=context_length,
        chat_fault=fault,
    )
