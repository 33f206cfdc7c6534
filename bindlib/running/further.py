"""Runs that an analysis asks for as it goes, since they follow from what earlier ones found.

They are stored like a plugin's replicates, under the digest of what is drawn. So a job that was killed goes on where
it stopped, and neither an edit of the analysis nor another experiment that asks the same computes one again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bindlib.designs.builder import Builder, Dataset
from bindlib.designs.edits import Edits
from bindlib.designs.kind import Cost, Kind
from bindlib.errors import BindlibError
from bindlib.running.runner import Runner
from bindlib.store.files import is_safe_name
from bindlib.store.layout import run_folder
from bindlib.store.runs import Run
from bindlib.store.schemas import PATCHES, PROMPTS, PROMPTS_PER_REPLICATE, Replicate, build_table
from bindlib.store.specs import Design, Prompting
from bindlib.tasks.task import Task

Draw = Callable[[Builder], pa.Table | Replicate]


@dataclass(frozen=True)
class Further:
    """A `name` seeds a design's prompts, so two designs of one name can draw the same."""

    runner: Runner
    dataset: Dataset  # of the analysis's own run
    prompting_of: Callable[[Task, int], Prompting]  # of another task, at a target
    note: Callable[[set[str]], None] = lambda _: None  # is told the folders of the runs, before each begins

    def again(self, replicates: int, edits: Any) -> Run:
        """The analysis's own run, of a model that makes these edits in every pass."""
        return self._run(self.dataset, replicates, edits)

    def run(
        self,
        name: str,
        design: Draw,
        replicates: int,
        edits: Any = (),
        *,
        n_groups: int | None = None,
        task: Task | None = None,
    ) -> Run:
        """Another task is asked for its last target if the own one is, and otherwise for its first."""
        return self._run(self._dataset(name, design, n_groups, task), replicates, edits)

    def estimate(self, name: str, design: Draw, replicates: int) -> Run:
        """Its rows have no logits, but `values`: by a gradient, how far each head's part lifts each answer."""
        return self._run(replace(self._dataset(name, design), is_estimated=True), replicates)

    def read(self, texts: Sequence[str], edits: Any = ()) -> Run:
        """A replicate for each text, with a row for each token but the first, whose logit is its log-probability."""
        own, kind = self.dataset, replace(_kind("text", partial(_reading, texts), False), uses_offsets=False)
        design = Design(kind.name, own.design.n_groups, own.design.t_entity)
        dataset = self.runner.dataset(own.task, design, replace(own.prompting, all_forms=False), kind=kind)
        return self._run(dataset, len(texts), edits)

    def _dataset(self, name: str, draw: Draw, n_groups: int | None = None, task: Task | None = None) -> Dataset:
        if not is_safe_name(name):
            raise BindlibError(f"A run has the name {name!r}. Use only letters, digits and . _ + - in a name.")
        own = self.dataset
        t_entity, prompting = own.design.t_entity, own.prompting
        if task is not None:
            t_entity = task.asked[-1 if t_entity == own.task.asked[-1] else 0]
            prompting = self.prompting_of(task, t_entity)
        design = Design(name, n_groups or own.design.n_groups, t_entity)
        kind = _kind(name, draw, own.kind.aligned and not (n_groups or task))
        return replace(self.runner.dataset(task or own.task, design, prompting, own.layer, kind), settings=own.settings)

    def _run(self, dataset: Dataset, replicates: int, edits: Any = ()) -> Run:
        dataset = replace(dataset, standing=Edits.of(edits))
        dataset.standing.require_fit(dataset.n_layers, dataset.n_heads)
        spec = self.runner.spec_of(dataset)
        self.note({*self.runner.folders, str(run_folder(self.runner.name, spec))})
        return Run(spec, self.runner.run(dataset, range(replicates)))


def _kind(name: str, draw: Draw, aligned: bool) -> Kind:
    """Its cost is unknown, and so takes no part in a model's measured rate."""
    return Kind(name, draw, lambda _: Cost(0, 0, 0, 0), "drawn", aligned=aligned)


def _reading(texts: Sequence[str], builder: Builder) -> Replicate:
    (tokens,) = builder.dataset.tokenization.encode([texts[builder.replicate]])
    ends = range(1, len(tokens))
    ids, of = builder.replicate * PROMPTS_PER_REPLICATE + np.arange(len(ends)), {"replicate": builder.replicate}
    shown = {"token_ids": [tokens[:end] for end in ends], "candidate_ids": [[tokens[end]] for end in ends]}
    return Replicate(
        build_table(PROMPTS, len(ids), prompt_id=ids, **shown, **of),
        build_table(PATCHES, len(ids), original_id=ids, record="log_probabilities", **of),
    )
