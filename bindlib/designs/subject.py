"""A model as the designs see it, without its weights: what is drawn for it, and where that is stored."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import pyarrow.compute as pc

from bindlib.designs import KINDS, draw_replicate
from bindlib.designs.builder import Dataset
from bindlib.designs.kind import Kind
from bindlib.errors import BindlibError
from bindlib.store.layout import drawn_file, replicate_file, run_folder
from bindlib.store.schemas import Replicate, digest_of_draw
from bindlib.store.specs import ENGINE_VERSION, Design, ModelSpec, Prompting, RunSpec
from bindlib.tasks.task import Task
from bindlib.tasks.tokens import Tokenization


@dataclass(frozen=True)
class Fetched:
    """What is known of a model before its weights are loaded."""

    commit: str | None
    n_layers: int
    n_heads: int
    tokenization: Tokenization
    width: int | None = None  # of the residual stream
    parameters: int | None = None  # of the decoder, without its embeddings
    untied: bool = False  # whether an adapter parts the head from the embedding
    weights: Sequence[int] | None = None  # how many it has, and how many are in memory at once if it is streamed


@dataclass(frozen=True)
class Subject:
    name: str
    spec: ModelSpec
    fetched: Fetched
    _: KW_ONLY
    seed: int = 0
    results: Path | None = None  # where replicates are stored; None keeps them in memory
    beyond_context: bool = False

    def dataset(
        self, task: Task, design: Design, prompting: Prompting, layer: int | None = None, kind: Kind | None = None
    ) -> Dataset:
        fetched, kind = self.fetched, kind or KINDS[design.kind]
        for asked in (layer or 0, *design.layers):
            if not 0 <= asked < fetched.n_layers:
                raise BindlibError(
                    f"layer is {asked}, but {self.name} has the layers 0 to {fetched.n_layers - 1}. Choose one."
                )
        if not kind.uses_offsets:
            prompting = replace(prompting, offsets=(-1,))
        layer = layer if design.needs_layer or design.fine else None
        sizes = fetched.n_layers, fetched.n_heads
        return Dataset(task, kind, design, prompting, fetched.tokenization, *sizes, layer, self.seed, design.settings)

    def draw(self, dataset: Dataset, replicate: int) -> Replicate:
        drawn = draw_replicate(dataset, replicate)
        longest, limit = longest_prompt(drawn), dataset.tokenization.context_length
        if limit and longest > limit and not self.beyond_context:
            raise BindlibError(
                f"A prompt of {dataset.task.name} has {longest:,} tokens, but the context of {self.name} is "
                f"{limit:,}. Lower n_groups or filler_tokens, or set `beyond_context: true` for this model."
            )
        furthest = min(map(min, (dataset.prompting.offsets, *dataset.design.offsets)))
        if -furthest > (shortest := pc.min(pc.list_value_length(drawn.prompts["token_ids"])).as_py()):
            raise BindlibError(
                f"`offsets` holds {furthest}, which lies outside a prompt of {shortest} tokens. Choose a later token."
            )
        return drawn

    def spec_of(self, dataset: Dataset) -> RunSpec:
        task, design = dataset.task, dataset.design
        if dataset.standing.listed:
            design = design.changed(standing=dataset.standing.fingerprint)
        if dataset.is_estimated:
            design = design.changed(estimated=True)
        return RunSpec(
            self.spec,
            self.fetched.commit,
            task.name,
            task.words(design),
            design,
            dataset.prompting,
            dataset.layer,
            self.seed,
            (ENGINE_VERSION, _version(dataset)),
            dataset.frame,
            self.fetched.untied,
            dataset.lexicon.forms,
        ).essential

    def folder(self, spec: RunSpec) -> Path:
        assert self.results is not None
        return self.results / run_folder(self.name, spec)

    def files(self, dataset: Dataset, spec: RunSpec, replicates: Iterable[int]) -> list[Path]:
        """Where these replicates are stored, or will be."""
        folder = self.folder(spec)
        if dataset.kind.is_plugin:
            return [drawn_file(folder, at, draw_replicate(dataset, at)) for at in replicates]
        return [replicate_file(folder, at) for at in replicates]


def _version(dataset: Dataset) -> int | str:
    if dataset.kind.is_plugin:
        return digest_of_draw(draw_replicate(dataset, 0))
    if dataset.kind.version_with_offsets and dataset.prompting.offsets != (-1,):
        return dataset.kind.version_with_offsets
    return dataset.kind.version


def longest_prompt(replicate: Replicate) -> int:
    return pc.max(pc.list_value_length(replicate.prompts["token_ids"])).as_py()
