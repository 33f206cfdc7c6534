"""The engine's tables for some rows of edits on a user's pairs, and the answers' logits in what comes back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bindlib.circuits import metrics
from bindlib.designs.placing import Prompts
from bindlib.errors import BindlibError
from bindlib.store.schemas import PATCHES, PROMPTS, Replicate, build_table, matrix
from bindlib.tasks.marks import located
from bindlib.tasks.pairs import Pair
from bindlib.tasks.tokens import Tokenization

MAX_ROWS = 20_000_000

RESULTS = pa.schema(
    dict.fromkeys(("logits", "original_logits", "counterfactual_logits"), pa.list_(pa.float32()))  # one per answer
    | {"mass": pa.float32()}  # of the answers' first tokens, after the prompt that gives them more
)
# KL(original ‖ row), KL(counterfactual ‖ row) and KL(counterfactual ‖ original)
DIVERGENCES = pa.schema(dict.fromkeys(("kl_original", "kl_counterfactual", "kl"), pa.float32()))


@dataclass(frozen=True)
class Tokenized:
    text: Pair
    prompts: Prompts
    answers: list[list[int]]  # with any wrong ones last

    @cached_property
    def steps(self) -> dict[tuple[int, ...], list[int]]:
        """Each beginning of an answer, with the tokens that may follow it. The engine needs one, even if none does."""
        steps: dict[tuple[int, ...], dict[int, None]] = {}
        for answer in self.answers or [self.prompts.original[-1:]]:
            for at, token in enumerate(answer):
                steps.setdefault(tuple(answer[:at]), {})[token] = None
        return {begun: list(tokens) for begun, tokens in steps.items()}

    @cached_property
    def parts(self) -> np.ndarray:
        """For each token of each answer: that answer, the step that scores the token, and its candidate there."""
        numbers = {begun: at for at, begun in enumerate(self.steps)}
        parts = [
            (column, numbers[begun := tuple(answer[:at])], self.steps[begun].index(token))
            for column, answer in enumerate(self.answers)
            for at, token in enumerate(answer)
        ]
        return np.array(parts, np.int64).reshape(-1, 3).T

    @property
    def both(self) -> tuple[list[int], list[int]]:
        """Where there is no counterfactual the original stands in, which costs no arithmetic."""
        return self.prompts.original, self.prompts.counterfactual or self.prompts.original

    def totals(self, logits: np.ndarray) -> np.ndarray:
        """[answer, …] from [step, candidate, …]. An answer of several tokens has the sum of their log-probabilities."""
        answer, step, candidate = self.parts
        totals = np.zeros((len(self.answers), *logits.shape[2:]), logits.dtype)
        np.add.at(totals, answer, logits[step, candidate])
        return totals

    def slopes(self, metric: str, logits: np.ndarray) -> np.ndarray:
        """The score's derivative by each of the [step, candidate] logits."""
        (answer, step, candidate), slopes = self.parts, np.zeros_like(logits)
        np.add.at(slopes, (step, candidate), metrics.slopes(metric, self.totals(logits), self.text)[answer])
        return slopes

    def record(self, metric: str, begun: tuple[int, ...]) -> str:
        """Logits mean something only as differences at one step, since a model may shift them all at will."""
        if metric == "kl" and not begun:
            return "divergences"
        is_difference = metric == "logit_difference" and len(self.steps) == 1 and len(self.answers) > 1
        return "logits" if is_difference else "log_probabilities"


class Trial(NamedTuple):
    pair: Tokenized
    edits: pa.Array  # a list for each row


def tokenized(pair: Pair, tokens: Tokenization, beyond_context: bool) -> Tokenized:
    original, counterfactual = tokens.encode(pair.prompts)
    answers = list(map(tokens.spaced_as, pair.scored, tokens.following(pair.original, pair.scored)))
    if not all([original, counterfactual, *answers]):
        raise BindlibError("the tokenizer gives one of its texts no token. Correct it.")
    longest = max(len(original), len(counterfactual)) + max(map(len, answers), default=1) - 1
    if (limit := tokens.context_length) and longest > limit and not beyond_context:
        raise BindlibError(
            f"it has {longest:,} tokens, but the context is {limit:,}. Shorten it, or set `beyond_context`."
        )
    marks = {name: ([own], [other]) for name, (own, other) in located(pair.marks, pair.prompts, tokens).items()}
    return Tokenized(pair, Prompts(tokens, original, counterfactual if pair.counterfactual else None, marks), answers)


def require_few_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise BindlibError(
            f"That makes at least {count:,} rows, over the limit of {MAX_ROWS:,}. Take fewer pairs, or fewer sites."
        )


def tables(trials: Sequence[Trial], metric: str, with_clean: bool = True) -> Replicate:
    """For each pair and each beginning of an answer: both prompts' clean runs, then that pair's rows."""
    prompts: list[tuple[list[int], list[int]]] = []
    patches = []
    for pair, edits in trials:
        source = len(prompts) + 1  # the counterfactual with no answer begun
        for begun, candidates in pair.steps.items():
            first, common = len(prompts), {"counterfactual_id": source, "record": pair.record(metric, begun)}
            prompts += [(ids + list(begun), candidates) for ids in pair.both]
            if with_clean:
                patches.append(build_table(PATCHES, 2, original_id=[first, first + 1], edits=[[], []], **common))
            patches.append(build_table(PATCHES, len(edits), original_id=first, edits=edits, **common))
    return Replicate(prompt_table(prompts), pa.concat_tables(patches))


def prompt_table(prompts: Sequence[tuple[list[int], list[int]]]) -> pa.Table:
    """From each prompt's tokens and candidates."""
    ids, candidates = map(list, zip(*prompts, strict=True))
    return build_table(PROMPTS, len(ids), prompt_id=np.arange(len(ids)), token_ids=ids, candidate_ids=candidates)


def results(trials: Sequence[Trial], metric: str, done: Replicate) -> Iterator[pa.Table]:
    """For each pair, from the tables with their results: a row for its original's clean run, then its own rows."""
    logits, values = matrix(done.patches["logits"], np.nan), matrix(done.patches["values"], np.nan)
    masses, start, first = done.prompts["clean_mass"].to_numpy(), 0, 0
    for pair, edits in trials:
        size, steps, has_other = 2 + len(edits), len(pair.steps), pair.prompts.counterfactual is not None
        totals = pair.totals(logits[start : start + size * steps].reshape(steps, size, -1).transpose(0, 2, 1)).T
        is_same = pair.prompts.original == pair.prompts.counterfactual  # then rounding must not make a gap
        columns: dict[str, Any] = {
            "logits": np.delete(totals, 1, axis=0),
            "original_logits": tuple(totals[0].tolist()),
            "counterfactual_logits": tuple(totals[0 if is_same else 1].tolist()) if has_other else None,
            "mass": float(masses[first : first + 2].max()) if pair.answers else None,
        }
        if metric == "kl":
            own, other = np.delete(values[start : start + size], 1, axis=0).T
            columns["kl_original"] = own
            columns |= {"kl_counterfactual": other, "kl": 0.0 if is_same else float(other[0])} if has_other else {}
        yield build_table(pa.unify_schemas([RESULTS, DIVERGENCES]) if metric == "kl" else RESULTS, size - 1, **columns)
        start, first = start + size * steps, first + 2 * steps
