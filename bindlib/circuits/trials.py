"""Try some rows of edits on a user's pairs, and score their answers. Scans and `intervene` both do this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bindlib.designs.placing import Prompts
from bindlib.errors import BindlibError
from bindlib.store.schemas import PATCHES, PROMPTS, Replicate, build_table, matrix
from bindlib.tasks.marks import located
from bindlib.tasks.pairs import Pair
from bindlib.tasks.tokens import Tokenization

MAX_ROWS = 20_000_000


@dataclass(frozen=True)
class Tokenized:
    prompts: Prompts
    answers: list[list[int]]

    @property
    def steps(self) -> dict[tuple[int, ...], list[int]]:
        """Each beginning of an answer, with the tokens that may follow it."""
        steps: dict[tuple[int, ...], dict[int, None]] = {}
        for answer in self.answers:
            for at, token in enumerate(answer):
                steps.setdefault(tuple(answer[:at]), {})[token] = None
        return {begun: list(tokens) for begun, tokens in steps.items()}

    @property
    def both(self) -> tuple[list[int], list[int]]:
        """Where there is no counterfactual the original stands in, which costs no arithmetic."""
        return self.prompts.original, self.prompts.counterfactual or self.prompts.original


def tokenized(pair: Pair, tokens: Tokenization, beyond_context: bool) -> Tokenized:
    original, counterfactual = tokens.encode(pair.prompts)
    answers = list(map(tokens.spaced_as, pair.answers, tokens.following(pair.original, pair.answers)))
    if not all([original, counterfactual, *answers]):
        raise BindlibError("the tokenizer gives one of its texts no token. Correct it.")
    longest, limit = max(len(original), len(counterfactual)) + max(map(len, answers)) - 1, tokens.context_length
    if limit and longest > limit and not beyond_context:
        raise BindlibError(
            f"it has {longest:,} tokens, but the context is {limit:,}. Shorten it, or set `beyond_context`."
        )
    marks = located(pair.marks, pair.prompts, tokens)
    return Tokenized(Prompts(tokens, original, counterfactual if pair.counterfactual else None, marks), answers)


def tables(pairs: Sequence[Tokenized], edits: Sequence[pa.Array]) -> Replicate:
    """For each pair and each beginning of an answer: both prompts' clean runs, then that pair's rows of `edits`."""
    prompts: list[tuple[list[int], list[int]]] = []
    patches = []
    for pair, own in zip(pairs, edits, strict=True):
        source = len(prompts) + 1  # the counterfactual with no answer begun
        # Logits mean something only as differences at one step, since a model may shift them all at will.
        record = "logits" if len(pair.steps) == 1 and len(pair.answers) > 1 else "log_probabilities"
        for begun, candidates in pair.steps.items():
            first = len(prompts)
            prompts += [(ids + list(begun), candidates) for ids in pair.both]
            patches.append(build_table(PATCHES, 2, original_id=[first, first + 1], record=record))
            patches.append(
                build_table(PATCHES, len(own), original_id=first, counterfactual_id=source, edits=own, record=record)
            )
    return Replicate(prompt_table(prompts), pa.concat_tables(patches))


def prompt_table(prompts: Sequence[tuple[list[int], list[int]]]) -> pa.Table:
    """From each prompt's tokens and candidates."""
    ids, candidates = map(list, zip(*prompts, strict=True))
    return build_table(PROMPTS, len(ids), prompt_id=np.arange(len(ids)), token_ids=ids, candidate_ids=candidates)


def scores(
    pairs: Sequence[Tokenized], counts: Sequence[int], done: Replicate
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """For each pair with so many rows: their logits [row, answer], and the columns of its clean runs.

    An answer of several tokens has the sum of their log-probabilities.
    """
    results, masses, start, first = matrix(done.patches["logits"], np.nan), done.prompts["clean_mass"].to_numpy(), 0, 0
    for pair, count in zip(pairs, counts, strict=True):
        totals = np.zeros((2 + count, len(pair.answers)), np.float32)
        for begun, candidates in pair.steps.items():
            for column, answer in enumerate(pair.answers):
                if len(answer) > len(begun) and tuple(answer[: len(begun)]) == begun:
                    totals[:, column] += results[start : start + len(totals), candidates.index(answer[len(begun)])]
            start += len(totals)
        clean = {
            "original_logits": tuple(totals[0].tolist()),
            "counterfactual_logits": tuple(totals[1].tolist()) if pair.prompts.counterfactual else None,
            "mass": float(masses[first : first + 2].max()),
        }
        first += 2 * len(pair.steps)
        yield totals[2:], clean
