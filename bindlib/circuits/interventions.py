"""A user's named lists of edits, each tried on every pair, with the means that some of them write."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bindlib.circuits import trials
from bindlib.circuits.trials import Tokenized
from bindlib.designs.edits import Edit
from bindlib.designs.placing import column_of
from bindlib.errors import within
from bindlib.store.schemas import PATCHES, Replicate, build_table
from bindlib.tasks.pairs import in_pair

ROWS = pa.schema(
    {"pair": pa.int32(), "intervention": pa.string()}
    | dict.fromkeys(("logits", "original_logits", "counterfactual_logits"), pa.list_(pa.float32()))
    | {"mass": pa.float32()}
)


@dataclass(frozen=True)
class Interventions:
    """Pairs are known by their numbers."""

    edits: Mapping[str, Sequence[Edit]]
    pairs: Sequence[Tokenized]
    layouts: Sequence[int]  # of each pair
    n_heads: int
    means: dict[int, dict[tuple[str, int, int], np.ndarray]] = field(default_factory=dict)  # by layout

    def check(self) -> None:
        """Whatever is wrong with a pair is found here, before the model runs."""
        for number, pair in enumerate(self.pairs):
            for name, edits in self.edits.items():
                with in_pair(number), within(f"under {name!r}"):
                    for edit in edits:
                        pair.prompts.placed(edit, self.n_heads)

    def placed(self, number: int, names: Iterable[str]) -> pa.Array:
        prompts, means = self.pairs[number].prompts, self.means.get(self.layouts[number])
        return column_of([[prompts.placed(edit, self.n_heads, means) for edit in self.edits[name]] for name in names])

    def tables(self, numbers: Sequence[int]) -> Replicate:
        return trials.tables([self.pairs[at] for at in numbers], [self.placed(at, self.edits) for at in numbers])

    def rows(self, numbers: Sequence[int], done: Replicate) -> pa.Table:
        scored = trials.scores([self.pairs[at] for at in numbers], [len(self.edits)] * len(numbers), done)
        return pa.concat_tables(
            build_table(ROWS, len(logits), pair=at, intervention=list(self.edits), logits=logits, **clean)
            for at, (logits, clean) in zip(numbers, scored, strict=True)
        )

    @property
    def averaged(self) -> list[Edit]:
        return [edit for edits in self.edits.values() for edit in edits if edit.takes == "mean"]

    def states(self, numbers: Sequence[int]) -> Replicate:
        """Rows that read the counterfactuals wherever an edit takes a mean. `condition` names the site."""
        rows = []
        for at, number in enumerate(numbers):
            wanted: dict[tuple[str, int], set[int]] = {}
            for site in (edit.site for edit in self.averaged):
                positions = self.pairs[number].prompts.in_both(site.positions).values()
                wanted.setdefault((site.name, int(site.layer)), set()).update(positions)
            for (name, layer), some in wanted.items():
                read = {
                    "record": "states" if name == "residual" else name,
                    "read_layer": layer,
                    "read_positions": sorted(some),
                }
                rows.append({"replicate": number, "original_id": at, "condition": name, **read})
        prompts = trials.prompt_table([(self.pairs[at].both[1], self.pairs[at].steps[()]) for at in numbers])
        return Replicate(prompts, pa.Table.from_pylist(rows, PATCHES))

    def add_to_means(self, done: Replicate) -> None:
        """From the rows of `states`. The pairs of a layout have the same positions, so each counts equally."""
        sizes, listed = (
            np.bincount(self.layouts),
            done.patches.select(["replicate", "condition", "read_layer", "read_positions"]),
        )
        for row, values in zip(listed.to_pylist(), done.patches["values"], strict=True):
            layout, positions = self.layouts[row["replicate"]], row["read_positions"]
            means, vectors = self.means.setdefault(layout, {}), values.values.to_numpy().reshape(len(positions), -1)
            for position, vector in zip(positions, vectors.astype(np.float64) / sizes[layout], strict=True):
                key = row["condition"], row["read_layer"], position
                means[key] = means.get(key, 0) + vector
