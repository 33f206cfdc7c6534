"""Which of a task's words a tokenizer can use, and the token that scores each target."""

from collections import Counter
from dataclasses import dataclass

from bindlib.store.specs import Form
from bindlib.tasks.prompts import Writer


@dataclass(frozen=True)
class Lexicon:
    pools: tuple[tuple[str, ...], ...]  # the usable words of each role
    token: dict[str, int]  # target → its scored token
    dropped: dict[str, str]  # word → why


def written(word: str, form: Form) -> str:
    cased = word[0].upper() + word[1:] if form.endswith("capitalized") else word
    return " " + cased if form.startswith("spaced") else cased


def answer_tokens(writer: Writer, form: Form) -> dict[str, list[int]]:
    """Each target's tokens as it would follow a prompt; none if it would merge with the prompt's end."""
    task = writer.task
    prompt = writer.ask(writer.context([tuple(pool[0] for pool in task.pools)]), 0).text
    words = task.pools[writer.t_entity - 1]
    asked, *answered = writer.tokenization.pieces([prompt, *(prompt + written(w, form) for w in words)])
    return {
        word: ids[len(asked) :] if ids[: len(asked)] == asked else [] for word, ids in zip(words, answered, strict=True)
    }


def build_lexicon(writer: Writer, aligned: bool = False) -> Lexicon:
    """If `aligned`, each pool keeps words of one length in tokens, so that swapping two moves no other."""
    task, tokenization = writer.task, writer.tokenization
    reserved, dropped = set(tokenization.reserved), {}
    for pool in task.pools:
        pieces = dict(zip(pool, tokenization.pieces([task.space + word for word in pool]), strict=True))
        usual = Counter(map(len, pieces.values())).most_common(1)[0][0]
        for word, ids in pieces.items():
            if reserved.intersection(ids):
                dropped[word] = "has a special or unknown token"
            elif aligned and len(ids) != usual:
                dropped[word] = f"has {len(ids)} tokens, and this design needs {usual}"

    owner: dict[int, str] = {}
    answers = answer_tokens(writer, writer.prompting.form)
    for word in sorted(answers, key=lambda word: len(answers[word])):  # a whole word wins its token
        if word in dropped:
            continue
        if not answers[word] or answers[word][0] in reserved:
            dropped[word] = "has no first token of its own after the prompt"
        elif not tokenization.backend.decode(answers[word][:1]).strip():
            dropped[word] = "begins with a token of white space alone"
        elif (first := owner.setdefault(answers[word][0], word)) != word:
            dropped[word] = f"shares its first token with {first!r}"

    pools = tuple(tuple(word for word in pool if word not in dropped) for pool in task.pools)
    return Lexicon(pools, {word: token for token, word in owner.items()}, dropped)
