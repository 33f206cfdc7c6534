"""What every design works with: a dataset's fixed parts, and the prompts of one replicate as they accrue."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from bindlib.designs.edits import Edit, Edits, as_list
from bindlib.designs.kind import Kind
from bindlib.designs.placing import Prompts, column_of
from bindlib.errors import BindlibError, within
from bindlib.store.schemas import PATCHES, PROMPTS, PROMPTS_PER_REPLICATE, build_table, with_columns
from bindlib.store.specs import COARSE_STEP, Design, Prompting, digest
from bindlib.tasks.fillers import Fillers, measure_fillers
from bindlib.tasks.lexicon import Lexicon, build_lexicon
from bindlib.tasks.prompts import Context, Group, Prompt, Span, Writer
from bindlib.tasks.task import Task, require_enough, words_needed
from bindlib.tasks.tokens import Tokenization

Key = tuple[str, ...]  # a group less its target


@dataclass(frozen=True)
class Dataset:
    """A design applied to a task, for one model."""

    task: Task
    kind: Kind
    design: Design
    prompting: Prompting
    tokenization: Tokenization
    n_layers: int
    n_heads: int
    layer: int | None  # ℓ
    seed: int
    settings: str = "{}"  # JSON: what a plugin's design is given
    gives_lead: bool = True  # False lets the model show how it would begin the answer
    standing: Edits = field(default_factory=Edits)  # edits that the model makes in every pass
    is_estimated: bool = False  # whether its rows' effects are only estimated, by a gradient

    def __post_init__(self) -> None:
        if self.kind.name != self.design.kind:
            raise ValueError(f"A {self.design.kind} design would be drawn as a {self.kind.name} one.")

    @cached_property
    def writer(self) -> Writer:
        lead = self.lexicon.lead if self.gives_lead else ""
        return Writer(self.task, self.design.t_entity, self.prompting, self.tokenization, lead)

    @cached_property
    def lexicon(self) -> Lexicon:
        writer = Writer(self.task, self.design.t_entity, self.prompting, self.tokenization)
        return build_lexicon(writer, self.kind.aligned)

    @property
    def frame(self) -> str | None:
        """A digest of what the prompts hold beside the task's words: a chat template, white space, a lead."""
        chat = self.prompting.style != "completion" and self.tokenization.chat
        spacing = self.task != self.task.trimmed and self.task.wording(self.design)
        lead = any(shared := [self.lexicon.lead, *self.lexicon.ending]) and [*shared, self.gives_lead]
        return digest(chat, spacing, lead) if chat or spacing or lead else None

    def encode(self, prompts: Sequence[str]) -> list[list[int]]:
        encoded = self.tokenization.encode_alike(prompts)
        return list(map(self.lexicon.ended, encoded)) if self.gives_lead else encoded

    @cached_property
    def fillers(self) -> Fillers:
        return measure_fillers(self.task, self.tokenization)

    @property
    def has_enough_words(self) -> bool:
        return min(map(len, self.lexicon.pools)) >= words_needed(self.design)

    @property
    def tokens_after_question(self) -> int:
        """How many of a prompt's last tokens hold no word of its question, whichever words that names."""
        pools, counts = self.lexicon.pools, []
        for at in range(max(map(len, pools))):
            prompt = self.writer.ask(self.writer.context([tuple(pool[at % len(pool)] for pool in pools)]), 0)
            asking = [start < prompt.question_end for start, _ in self.tokenization.spans(prompt.text)]
            counts.append(len(self.encode([prompt.text])[0]) - np.flatnonzero(asking)[-1] - 1)
        return int(min(counts))

    @property
    def at_every_layer(self) -> "Dataset":
        """The same prompts, in a sweep that leaves no layer out."""
        return replace(self, design=replace(self.design, layer_step=1, fine=False), layer=None)

    @property
    def fine_from(self) -> int:
        """Until ℓ is known it is taken to lie at 65% of the depth."""
        expected = round(0.65 * self.n_layers) if self.layer is None else self.layer
        return max(0, expected - max(self.n_layers // 4, COARSE_STEP))

    @property
    def layers(self) -> list[int]:
        """The layers that the design asks for and the model has."""
        if self.design.fine:
            return sorted(
                {*range(0, self.n_layers, self.design.layer_step or 1), *range(self.fine_from, self.n_layers)}
            )
        if self.layer is None or self.design.layer_step:
            return list(range(0, self.n_layers, self.design.layer_step or 1))
        asked = {*(self.layer + shift for shift in self.design.shifts), *self.design.layers}
        return sorted(layer for layer in asked if 0 <= layer < self.n_layers)


class Settings(dict[str, Any]):
    """A plugin's settings, which note the keys that are looked up."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.looked_up: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.looked_up.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.looked_up.add(key)
        return super().get(key, default)


class Builder:
    """One replicate in the making. Prompts are known by their row, until `rows` gives them their ids."""

    def __init__(self, dataset: Dataset, replicate: int) -> None:
        self.dataset, self.replicate = dataset, replicate
        self.design = design = dataset.design
        self.n = design.n_groups
        self.settings = Settings(json.loads(dataset.settings))
        self.contexts = design.contexts or self.n
        require_enough(dataset.task, dataset.lexicon.pools, design, dataset.lexicon.dropped)
        # What is done with the prompts is left out, so the same ones serve at any layer, dtype, shard and world size.
        bare = replace(design, shifts=(0,), layer_step=None, fine=False, layers=(), offsets=())
        drawn = digest(dataset.task.words(design), bare if dataset.kind.own_settings_seed else replace(bare, own=()))
        self.rng = np.random.default_rng([dataset.seed, int(drawn, 16), replicate])
        self.prompts: list[Prompt] = []
        self._token_spans: dict[int, np.ndarray] = {}
        self._ids: dict[int, list[int]] = {}

    def draw(self, count: int, half: int | None = None) -> tuple[list[Key], list[str]]:
        """Distinct keys and targets. The halves 0 and 1 of the pools, every other word, have none in common."""
        parts = 1 if half is None else 2
        self._require_words(count * parts)
        return self._drawn([pool[half or 0 :: parts] for pool in self.dataset.lexicon.pools], count)

    def draw_half(self, half: int) -> tuple[list[Key], list[str]]:
        """n + 1 of each, so that one can be absent. A pool that has too few words for two such halves is used whole.

        A word's half follows from its place in the task, and so is the same whichever others a design drops.
        """
        self._require_words(count := self.n + 1)
        pools: list[Sequence[str]] = []
        for usable, listed in zip(self.dataset.lexicon.pools, self.dataset.task.pools, strict=True):
            halves = [[word for word in listed[start::2] if word in usable] for start in (0, 1)]
            pools.append(halves[half] if min(map(len, halves)) >= count else usable)
        return self._drawn(pools, count)

    def context(self, keys: Sequence[Key], targets: Sequence[str]) -> Context:
        """A context with the design's phrasings and fillers, which are drawn afresh for each."""
        design, writer = self.design, self.dataset.writer
        groups = self._bind(keys, targets)
        phrasings = self.rng.choice(writer.task.phrasings, self.n).tolist() if design.paraphrase else []
        padding = design.filler_tokens * (self.n - 1)
        if design.pad_to:
            texts = [writer.context(some).text for some in (groups, self._bind(*self.draw(design.pad_to)))]
            short, long = self.dataset.tokenization.pieces(texts)
            padding = len(long) - len(short)
        gaps = self.dataset.fillers.gaps(self.n - 1, padding, self.rng) if padding > 0 else []
        return writer.context(groups, phrasings, gaps)

    def ask(self, context: Context, group: int) -> int:
        self.prompts.append(self.dataset.writer.ask(context, int(group)))
        return len(self.prompts) - 1

    @property
    def layers(self) -> list[int]:
        """Those that `patch` patches: ℓ, unless the settings ask for others."""
        return self.dataset.layers

    def length(self, prompt: int) -> int:
        return len(self._encoded(prompt))

    def entity_tokens(self, prompt: int, group: int, role: int) -> list[int]:
        return self._tokens(prompt, self.prompts[prompt].context.spans[group][role])

    def target_tokens(self, prompt: int, group: int) -> list[int]:
        return self.entity_tokens(prompt, group, self.design.t_entity - 1)

    def query_tokens(self, prompt: int) -> list[int]:
        return [token for span in self.prompts[prompt].query_spans for token in self._tokens(prompt, span)]

    def marks(self, prompt: int) -> dict[str, list[int]]:
        """The tokens that an edit may name.

        `key` and `target` are the last tokens of the entities of the group that is asked about. The `question` reaches
        from its first entity to the `ending`, which begins at the first token that the condition patches.
        """
        group, target = self.prompts[prompt].query_group, self.design.t_entity - 1
        entities = [self.entity_tokens(prompt, group, role)[-1] for role in range(len(self.dataset.task.roles))]
        ending = max(0, (length := self.length(prompt)) + min(self.dataset.prompting.offsets))
        marks = {
            "key": entities[:target] + entities[target + 1 :],
            "target": [entities[target]],
            "question": list(range(min(self.query_tokens(prompt)), ending)),
            "ending": list(range(ending, length)),
        }
        return {name: tokens for name, tokens in marks.items() if tokens}

    def paired(self, original: int, counterfactual: int | None) -> Prompts:
        own, others = self.marks(original), self.marks(original if counterfactual is None else counterfactual)
        source = None if counterfactual is None else self._encoded(counterfactual)
        marks = {name: (tokens, others.get(name, [])) for name, tokens in own.items()}
        return Prompts(self.dataset.tokenization, self._encoded(original), source, marks)

    def rows(self, original: Any, counterfactual: Any = None, edits: Any = None, **columns: Any) -> pa.Table:
        """Rows of the given prompts, each with all the `edits`. They record logits unless `columns` says otherwise."""
        original, first_id = np.asarray(original), self.replicate * PROMPTS_PER_REPLICATE
        if counterfactual is not None:
            columns["counterfactual_id"] = first_id + np.asarray(counterfactual)
        if edits is not None:
            columns["edits"] = self._placed(as_list(edits), original, counterfactual)
        asked = np.array([prompt.query_group for prompt in self.prompts])
        defaults = {"replicate": self.replicate, "record": "logits", "i_query": asked[original]}
        return build_table(PATCHES, len(original), original_id=first_id + original, **defaults | columns)

    def patch(self, original: Any, counterfactual: Any, **columns: Any) -> pa.Table:
        """Write the counterfactuals' states at the model's `offsets` into the originals, at each asked layer."""
        offsets = self.dataset.prompting.offsets
        rows = self.rows(original, counterfactual, **{"positions": offsets, "source_positions": offsets} | columns)
        return pa.concat_tables(with_columns(rows, layer=layer) for layer in self.dataset.layers)

    def token(self, target: str) -> int:
        """The token that scores a word of the target's pool."""
        return self.dataset.lexicon.token[target]

    def prompt_table(self) -> pa.Table:
        texts, target = [prompt.text for prompt in self.prompts], self.design.t_entity - 1
        groups, token = [prompt.context.groups for prompt in self.prompts], self.dataset.lexicon.token
        if foreign := {group[target] for some in groups for group in some} - token.keys():
            raise BindlibError(
                f"The design of {self.design.kind} makes {min(foreign)!r} a target, which is no usable word of "
                f"{self.dataset.task.name}. Take the targets from `builder.draw`."
            )
        by_context = ([one.text for one in some] for _, some in groupby(self.prompts, lambda one: id(one.context)))
        return build_table(
            PROMPTS,
            len(texts),
            replicate=self.replicate,
            prompt_id=self.replicate * PROMPTS_PER_REPLICATE + np.arange(len(texts)),
            text=texts,
            token_ids=[ids for some in by_context for ids in self.dataset.encode(some)],
            groups=groups,
            query_group=[prompt.query_group for prompt in self.prompts],
            candidate_ids=[[token[group[target]] for group in some] for some in groups],
        )

    def _require_words(self, count: int) -> None:
        if count > (usable := min(map(len, self.dataset.lexicon.pools))):
            raise BindlibError(f"{count} words of each pool are needed, but {self.dataset.task.name} has {usable}.")

    def _drawn(self, pools: Sequence[Sequence[str]], count: int) -> tuple[list[Key], list[str]]:
        roles = [[pool[index] for index in self.rng.permutation(len(pool))[:count]] for pool in pools]
        targets = roles.pop(self.design.t_entity - 1)
        return list(zip(*roles, strict=True)), targets

    def _placed(self, edits: list[Edit], originals: Any, counterfactuals: Any) -> pa.Array:
        dataset = self.dataset
        for edit in edits:
            edit.site.require_fit(dataset.n_layers, dataset.n_heads)
            if edit.takes == "mean":
                raise BindlibError(
                    "A design is drawn without the model, so it has no mean. Give an array as the source."
                )
        sources = (
            [None] * len(originals) if counterfactuals is None else np.broadcast_to(counterfactuals, len(originals))
        )
        rows = []
        for at, (original, source) in enumerate(zip(originals, sources, strict=True)):
            prompts = self.paired(original, source)
            with within(f"Row {at}"):
                rows.append([prompts.placed(edit) for edit in edits])
        return column_of(rows)

    def _bind(self, keys: Sequence[Key], targets: Sequence[str]) -> list[Group]:
        at = self.design.t_entity - 1
        return [(*key[:at], target, *key[at:]) for key, target in zip(keys, targets, strict=True)]

    def _encoded(self, prompt: int) -> list[int]:
        if prompt not in self._ids:
            self._ids[prompt] = self.dataset.encode([self.prompts[prompt].text])[0]
        return self._ids[prompt]

    def _spans(self, prompt: int) -> np.ndarray:
        if prompt not in self._token_spans:
            self._token_spans[prompt] = np.array(self.dataset.tokenization.spans(self.prompts[prompt].text))
        return self._token_spans[prompt]

    def _tokens(self, prompt: int, span: Span) -> list[int]:
        starts, ends = self._spans(prompt).T
        if not (tokens := np.flatnonzero((starts < span[1]) & (ends > span[0])).tolist()):
            word = self.prompts[prompt].text[slice(*span)]
            raise BindlibError(f"The tokenizer gives {word!r} no token. Remove it from {self.dataset.task.name}.")
        return tokens
