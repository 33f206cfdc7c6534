"""A model's way with text: its tokenizer, its chat frame and its limits, without torch or weights."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer

from bindlib.errors import BindlibError
from bindlib.store.specs import Style

_USER, _ANSWER = "BINDLIBUSER", "BINDLIBANSWER"
# Some chat templates print today's date, and prompts must not change with it.
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_FIXED_DAY = date(2024, 7, 26)


@dataclass(frozen=True)
class Tokenization:
    definition: str  # the tokenizer's JSON
    opening: list[int]  # what the tokenizer puts before a text: BOS, or nothing
    reserved: list[int]  # special tokens, the unknown token among them
    chat: list[str] | None  # what stands before a user's turn, and between it and the answer
    context_length: int | None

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

    def spans(self, prompt: str) -> list[tuple[int, int]]:
        """The characters behind each token of `encode`."""
        encoding = self.backend.encode(prompt, add_special_tokens=False)
        return [(0, 0)] * len(self._lacking(encoding.ids)) + encoding.offsets

    def _lacking(self, ids: list[int]) -> list[int]:
        return [] if ids[: len(self.opening)] == self.opening else self.opening


def describe_tokenizer(tokenizer: Any, context_length: int | None) -> Tokenization:
    """From a tokenizer of transformers."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise BindlibError(f"{tokenizer.name_or_path} has no fast tokenizer. Add a tokenizer.json to it.")
    plain, framed = (tokenizer("a", add_special_tokens=added)["input_ids"] for added in (False, True))
    opening = next(framed[:start] for start in range(len(framed) + 1) if framed[start:][: len(plain)] == plain)
    return Tokenization(
        definition=tokenizer.backend_tokenizer.to_str(),
        opening=opening,
        reserved=sorted(tokenizer.all_special_ids),
        chat=_chat_frame(tokenizer) if tokenizer.chat_template else None,
        context_length=context_length,
    )


def _chat_frame(tokenizer: Any) -> list[str] | None:
    """None if the template shows neither a turn's plain text nor, as multimodal ones do, its parts."""
    template = _TODAY.sub(lambda call: repr(_FIXED_DAY.strftime(call[2])), tokenizer.get_chat_template())

    def render(texts: dict[str, str], in_parts: bool) -> str:
        turns = [
            {"role": role, "content": [{"type": "text", "text": text}] if in_parts else text}
            for role, text in texts.items()
        ]
        options = {"add_generation_prompt": len(turns) == 1, "enable_thinking": False}
        try:
            return tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False, **options)
        except (TemplateError, TypeError):
            return ""

    in_parts = _USER not in render({"user": _USER}, in_parts=False)
    before, shown, after = render({"user": _USER}, in_parts).partition(_USER)
    if not shown:
        return None
    # The next token must be the answer's. A finished turn shows what a template puts before an answer
    # (a space, an empty thought, a channel's name); a thought that the template leaves open is closed.
    lead, answered, _ = render({"user": _USER, "assistant": _ANSWER}, in_parts).partition(_USER)[2].partition(_ANSWER)
    if answered and lead.startswith(after):
        after = lead
    if after.rstrip().endswith("<think>"):
        after += "\n</think>\n\n"
    return [before, after]
