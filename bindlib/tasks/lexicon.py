"""Which of a task's words a tokenizer can use, and the token that scores each target."""

from collections import Counter
from dataclasses import dataclass, replace
from os.path import commonprefix

from bindlib.store.specs import FORMS, Form, Forms
from bindlib.tasks.prompts import Writer


@dataclass(frozen=True)
class Lexicon:
    pools: tuple[tuple[str, ...], ...]  # the usable words of each role
    token: dict[str, int]  # target → its scored token
    dropped: dict[str, str]  # word → why
    lead: str  # what the prompt gives of every answer, so that the scored tokens differ
    ending: tuple[int, list[int]]  # how many of a prompt's last tokens change once an answer follows, and into what
    forms: Forms = ()  # if all of them are scored

    def ended(self, ids: list[int]) -> list[int]:
        return ids[: len(ids) - self.ending[0]] + self.ending[1]


def answer_tokens(writer: Writer, form: Form) -> dict[str, list[int]]:
    """Each target's tokens as they follow a prompt that has no lead; none if it would merge with the prompt's end."""
    prompt, answered = _answered(writer, form)
    return _past(writer.tokenization.pieces([prompt])[0], answered)


def build_lexicon(writer: Writer, aligned: bool = False) -> Lexicon:
    """With the shortest lead that tells most targets apart.

    If `aligned`, each pool keeps words of one length in tokens, so that swapping two moves no other.
    """
    form, backend = writer.prompting.form, writer.tokenization.backend
    prompt, answered = _answered(writer, form)
    shared, whole = commonprefix([writer.written(word, form) for word in answered]), next(iter(answered.values()))
    lexicons = []
    for lead in (shared[:length] for length in range(len(shared) + 1)):
        (alone,) = writer.tokenization.pieces([prompt + lead])
        # White space may be one token at a text's end, and two before a word.
        cuts = (whole[:stop] for stop in range(len(alone) - 1, len(alone) + 3))
        for asked in (alone, *(ids for ids in cuts if ids != alone and backend.decode(ids) == backend.decode(alone))):
            same = len(commonprefix([alone, asked]))
            words = _usable(writer, _past(asked, answered), aligned)
            lexicons.append(Lexicon(*words, lead, (len(alone) - same, asked[same:])))
    lexicon = max(lexicons, key=lambda lexicon: len(lexicon.token))
    return replace(lexicon, forms=_forms(writer, lexicon.token)) if writer.prompting.all_forms else lexicon


def _forms(writer: Writer, scored: dict[str, int]) -> Forms:
    """A token of white space alone, or a special one, begins too much else to count for a word."""
    tokenization, answers = writer.tokenization, [answer_tokens(writer, form) for form in FORMS]
    forms = []
    for word, own in scored.items():
        firsts = [first for tokens in answers for first in tokens[word][:1] if first not in tokenization.reserved]
        forms.append(
            tuple(dict.fromkeys([own, *(one for one in firsts if tokenization.backend.decode([one]).strip())]))
        )
    return tuple(forms)


def _answered(writer: Writer, form: Form) -> tuple[str, dict[str, list[int]]]:
    """A prompt, and the tokens of that prompt with each target after it."""
    pools = writer.task.pools
    prompt = replace(writer, lead="").ask(writer.context([tuple(pool[0] for pool in pools)]), 0).text
    words = pools[writer.t_entity - 1]
    texts = [prompt + writer.written(word, form) for word in words]
    return prompt, dict(zip(words, writer.tokenization.pieces(texts), strict=True))


def _past(asked: list[int], answered: dict[str, list[int]]) -> dict[str, list[int]]:
    return {word: ids[len(asked) :] if ids[: len(asked)] == asked else [] for word, ids in answered.items()}


def _usable(
    writer: Writer, answers: dict[str, list[int]], aligned: bool
) -> tuple[tuple[tuple[str, ...], ...], dict[str, int], dict[str, str]]:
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
    return pools, {word: token for token, word in owner.items()}, dropped
