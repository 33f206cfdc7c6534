"""What a chat template writes around a user's turn, up to the first token of the answer."""

import re
from datetime import date
from os.path import commonprefix
from textwrap import shorten
from typing import Any

from bindlib.errors import BindlibError

_USER, _ANSWER = "BINDLIBUSER", "BINDLIBANSWER"
# Some chat templates print today's date, and prompts must not change with it.
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_FIXED_DAY = date(2024, 7, 26)

_TAG = re.compile(r"<[^<>\n]+>|\[[^\[\]\n]+\]|◁[^◁▷\n]+▷")
_REASONING = re.compile(r"think|thought|reason|analy|reflect|scratch", re.IGNORECASE)
_ANSWERING = re.compile(r"answer|response|final|output|solution|assistant|model|no_?think", re.IGNORECASE)
_CLOSING = re.compile(r"^.\W?(/|end|stop|close)|[_-]end\W+$|^<\w+\|>$", re.IGNORECASE)
_OTHERWISE = "or use `prompt: completion`."


def chat_frame(tokenizer: Any, system: str | None, arguments: dict[str, Any]) -> list[str]:
    """The text before the user's words, and that between them and the answer. An error ends "…, but"."""
    try:
        template = _TODAY.sub(lambda call: repr(_FIXED_DAY.strftime(call[2])), tokenizer.get_chat_template())
    except ValueError:
        raise BindlibError(f"its chat templates lack one named `default`. Add one, {_OTHERWISE}") from None
    if unknown := [name for name in arguments if not re.search(rf"\b{re.escape(name)}\b", template)]:
        raise BindlibError(f"its chat template takes no argument {unknown[0]!r}. Correct `template_arguments`.")
    faults: list[Exception] = []

    def render(in_parts: bool, **texts: str) -> str:
        turns = [
            {"role": role, "content": [{"type": "text", "text": text}] if in_parts else text}
            for role, text in (texts if system is None else {"system": system} | texts).items()
        ]
        options = {"enable_thinking": False} | arguments | {"add_generation_prompt": "assistant" not in texts}
        try:
            return tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False, **options)
        except Exception as error:  # a template is a program
            faults.append(error)
            return ""

    in_parts = _USER not in render(False, user=_USER)  # as a multimodal template wants it
    before, shown, after = render(in_parts, user=_USER).partition(_USER)
    if not shown:
        cause = f"fails ({shorten(str(faults[0]), 200)})" if faults else "does not show the user's turn"
        raise BindlibError(f"its chat template {cause}. Set the model's `system` or `template_arguments`, {_OTHERWISE}")
    if system and system.strip() not in before + after:
        raise BindlibError("its chat template leaves out the system turn. Use `instruction` in its place.")
    finished, answered, _ = render(in_parts, user=_USER, assistant=_ANSWER).partition(_USER)[2].partition(_ANSWER)
    return [before, _up_to_the_answer(after, finished if answered else after)]


def _up_to_the_answer(opened: str, finished: str) -> str:
    """From what follows the user's words when the model is to write, and when its answer is given.

    The second shows what stands before an answer: a space, an empty thought, a channel's name. What only the
    first has may open a block of reasoning, whose first token would then be scored.
    """
    text = finished if finished.startswith(opened) else opened
    usual, last = len(commonprefix([text, finished])), next(reversed(list(_TAG.finditer(text))), None)
    tag, rest = (last[0], text[last.end() :]) if last else ("", text[usual:])
    is_open = last and not _CLOSING.search(tag) and not _ANSWERING.search(tag)
    if is_open and _REASONING.search(tag) and not rest.strip() and re.fullmatch(r".[\w:]+.", tag):
        return f"{text}\n{tag[0]}/{tag[1:]}\n\n"
    is_unknown = last and last.end() > usual and not _ANSWERING.search(rest)
    if (is_open and (is_unknown or _REASONING.search(tag))) or (
        _REASONING.search(rest) and not _ANSWERING.search(rest)
    ):
        raise BindlibError(
            f"its chat template ends in {(tag + rest)[-60:]!r}, which may open a block of reasoning that bindlib "
            f"cannot close. Turn reasoning off with the model's `template_arguments` or `system`, {_OTHERWISE}"
        )
    return text
