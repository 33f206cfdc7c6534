"""A scan: any prompt pairs, patched at each layer and position or head. It is two tables, like any other design."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from os.path import commonprefix
from typing import Any

import numpy as np
import pyarrow as pa

from bindlib.errors import BindlibError, within
from bindlib.store.schemas import MODULE, PATCHES, PROMPTS, SCAN, Replicate, build_table, matrix
from bindlib.store.specs import ScanSpec
from bindlib.tasks.pairs import Pair
from bindlib.tasks.tokens import Tokenization

VERSION = 1
PAIRS_AT_ONCE = 16  # the unit of running and of storage
MAX_ROWS = 20_000_000

Site = tuple[int, int | None, list[int]]  # a layer, a head if there is one, and positions


@dataclass(frozen=True)
class Tokenized:
    """A pair, with the tokens that each position of its rows stands for."""

    original: list[int]
    counterfactual: list[int]
    answers: list[list[int]]
    positions: dict[int | None, list[int]]

    @property
    def shared(self) -> int:
        return len(commonprefix([self.original, self.counterfactual]))

    @property
    def steps(self) -> dict[tuple[int, ...], list[int]]:
        """Each beginning of an answer, with the tokens that may follow it."""
        steps: dict[tuple[int, ...], dict[int, None]] = {}
        for answer in self.answers:
            for at, token in enumerate(answer):
                steps.setdefault(tuple(answer[:at]), {})[token] = None
        return {begun: list(tokens) for begun, tokens in steps.items()}


def early_fault(pair: Pair, tokenization: Tokenization) -> str | None:
    """What is wrong with a pair's rows in a chunk whose name has no commit. Those scored `following` as it is."""
    scored = tokenization.following(pair.original, pair.answers)
    if len(scored) == len(scored[0]) == 1:
        return "a single answer is scored by its logit, and not by its log-probability"
    if scored != list(map(tokenization.spaced_as, pair.answers, scored)):
        return "an answer is scored with a space before it that it does not have"
    return None


@dataclass(frozen=True)
class ScanDataset:
    """A scan for one model."""

    spec: ScanSpec
    tokenization: Tokenization
    n_layers: int
    n_heads: int
    beyond_context: bool = False

    def __post_init__(self) -> None:
        if outside := [layer for layer in self.layers if not 0 <= layer < self.n_layers]:
            raise BindlibError(f"`layers` holds {outside[0]}, but the model has the layers 0 to {self.n_layers - 1}.")
        if self.spec.site in ("heads", "attention") and not self.n_heads:
            raise BindlibError(f"site is {self.spec.site!r}, but the model has no attention heads. Choose another.")

    @property
    def layers(self) -> Sequence[int]:
        return range(self.n_layers) if self.spec.layers is None else self.spec.layers

    @property
    def heads(self) -> Sequence[int | None]:
        return range(self.n_heads) if self.spec.site == "heads" else [None]

    def tokenize(self, pairs: Sequence[Pair]) -> list[Tokenized]:
        """Whatever is wrong with a pair is found here, before the model runs."""
        asked, sites = self.spec.positions, len(self.layers) * len(self.heads)
        fewest = 1 if isinstance(asked, str) else len(asked)  # positions of a pair that is not yet tokenized
        tokenized, positions = [], fewest * len(pairs)
        for number, pair in enumerate(pairs):
            with within(f"Pair {number} (counted from 0)"):
                tokenized.append(self._tokenized(pair))
            positions += len(tokenized[-1].positions) - fewest
            if positions * sites > MAX_ROWS:
                raise BindlibError(
                    f"This scan has at least {positions * sites:,} rows, over the limit of {MAX_ROWS:,}. Take fewer "
                    "pairs, layers or positions."
                )
        return tokenized

    def _tokenized(self, pair: Pair) -> Tokenized:
        tokens = self.tokenization
        original, counterfactual = tokens.encode([pair.original, pair.counterfactual])
        answers = list(map(tokens.spaced_as, pair.answers, tokens.following(pair.original, pair.answers)))
        if not all([original, counterfactual, *answers]):
            raise BindlibError("the tokenizer gives one of its texts no token. Correct it.")
        longest, limit = max(len(original), len(counterfactual)) + max(map(len, answers)) - 1, tokens.context_length
        if limit and longest > limit and not self.beyond_context:
            raise BindlibError(
                f"it has {longest:,} tokens, but the context is {limit:,}. Shorten it, or set `beyond_context`."
            )
        return Tokenized(original, counterfactual, answers, self._positions(original, counterfactual))

    def _positions(self, original: list[int], counterfactual: list[int]) -> dict[int | None, list[int]]:
        asked, lengths = self.spec.positions, (len(original), len(counterfactual))
        listed = range(lengths[0]) if isinstance(asked, str) else asked
        if lengths[0] != lengths[1] and max(listed) >= (shared := len(commonprefix([original, counterfactual]))):
            self._refuse(original, counterfactual, shared)
        if lengths[0] != lengths[1] and isinstance(asked, str):  # the original is all of the counterfactual's beginning
            self._refuse(original, counterfactual, lengths[0])
        if outside := [at for at in listed if not -min(lengths) <= at < min(lengths)]:
            raise BindlibError(
                f"position {outside[0]} lies outside its prompts of {lengths[0]} and {lengths[1]} tokens."
            )
        return {None: list(listed)} if asked == "all" else {at: [at] for at in listed}

    def _refuse(self, original: list[int], counterfactual: list[int], shared: int) -> None:
        parts = (self.tokenization.text(ids[shared : shared + 3]) for ids in (original, counterfactual))
        raise BindlibError(
            f"its original has {len(original)} tokens and its counterfactual {len(counterfactual)}. They part at token "
            f"{shared}, into {' and '.join(map(repr, parts))}. Make them equally long, or count "
            "`positions` from the end."
        )

    def tables(self, pairs: Sequence[Tokenized]) -> Replicate:
        """For each pair and each beginning of an answer: both prompts' clean runs, then the patches that matter."""
        prompts: list[tuple[list[int], list[int]]] = []
        patches = []
        for pair in pairs:
            sites, source = [site for site in self._sites(pair) if site[2]], len(prompts) + 1  # with no answer begun
            # Logits mean something only as differences at one step, since a model may shift them all at will.
            record = "logits" if len(pair.steps) == 1 and len(pair.answers) > 1 else "log_probabilities"
            for begun, candidates in pair.steps.items():
                first = len(prompts)
                prompts += [(ids + list(begun), candidates) for ids in (pair.original, pair.counterfactual)]
                patches.append(build_table(PATCHES, 2, original_id=[first, first + 1], record=record))
                patches.append(self._patches(pair, sites, original_id=first, counterfactual_id=source, record=record))
        return self._replicate(prompts, pa.concat_tables(patches))

    def one_row(self, pair: Tokenized, layer: int, position: int | None, head: int | None) -> Replicate:
        sites = [(layer, head, pair.positions[position])]
        patches = self._patches(pair, sites, original_id=0, counterfactual_id=1, record="logits")
        return self._replicate([(ids, pair.steps[()]) for ids in (pair.original, pair.counterfactual)], patches)

    def _patches(self, pair: Tokenized, sites: list[Site], **columns: Any) -> pa.Table:
        columns |= {
            "layer": [layer for layer, _, _ in sites],
            "heads": [self._heads_of(head) for _, head, _ in sites],
            "positions": [[at % len(pair.original) for at in where] for _, _, where in sites],
            "source_positions": [where for _, _, where in sites],
        }
        return build_table(PATCHES, len(sites), **columns)

    def _replicate(self, prompts: list[tuple[list[int], list[int]]], patches: pa.Table) -> Replicate:
        """From each prompt's tokens and candidates."""
        ids, candidates = map(list, zip(*prompts, strict=True))
        table = build_table(PROMPTS, len(ids), prompt_id=np.arange(len(ids)), token_ids=ids, candidate_ids=candidates)
        if self.spec.module:
            patches = patches.append_column(MODULE, pa.repeat(self.spec.module, len(patches)))
        return Replicate(table, patches)

    def rows(self, pairs: Sequence[Tokenized], done: Replicate) -> pa.Table:
        """From the tables with their results. An answer of several tokens has the sum of their log-probabilities."""
        results, start, tables = matrix(done.patches["logits"], np.nan), 0, []
        masses, first = done.prompts["clean_mass"].to_numpy(), 0
        for number, pair in enumerate(pairs):
            matters = np.array([bool(where) for _, _, where in self._sites(pair)])
            height = 2 + matters.sum()
            totals = np.zeros((height, len(pair.answers)), np.float32)
            for begun, candidates in pair.steps.items():
                for column, answer in enumerate(pair.answers):
                    if len(answer) > len(begun) and tuple(answer[: len(begun)]) == begun:
                        totals[:, column] += results[start : start + height, candidates.index(answer[len(begun)])]
                start += height
            layer, position, head = map(list, zip(*product(self.layers, pair.positions, self.heads), strict=True))
            logits = totals[np.where(matters, 1 + np.cumsum(matters), 0)]
            clean = {
                "original_logits": tuple(totals[0].tolist()),
                "counterfactual_logits": tuple(totals[1].tolist()),
                "mass": float(masses[first : first + 2].max()),
            }
            first += 2 * len(pair.steps)
            tables.append(
                build_table(
                    SCAN, len(layer), pair=number, layer=layer, position=position, head=head, logits=logits, **clean
                )
            )
        return pa.concat_tables(tables)

    def _sites(self, pair: Tokenized) -> list[Site]:
        """Each row's layer, its head, and those of its positions at which the two prompts can differ."""
        shared, original, counterfactual = pair.shared, pair.original, pair.counterfactual

        def can_differ(at: int, is_embedding: bool) -> bool:
            is_level = at >= 0 or len(original) == len(counterfactual)
            is_same = original[at] == counterfactual[at] if is_embedding else at % len(original) < shared
            return not (is_level and is_same)

        kept = {
            first: [[at for at in where if can_differ(at, first)] for where in pair.positions.values()]
            for first in (False, True)
        }
        return [
            (layer, head, where)
            for layer in self.layers
            for where in kept[layer == 0 and self.spec.site == "residual"]
            for head in self.heads
        ]

    def _heads_of(self, head: int | None) -> list[int] | None:
        return list(range(self.n_heads)) if self.spec.site == "attention" else None if head is None else [head]
