"""A scan in a study: its pairs in chunks, each stored under the hash of its own text."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bindlib.designs import scan as design
from bindlib.store.files import whole_files
from bindlib.store.specs import ENGINE_VERSION, ScanSpec, digest
from bindlib.study.code import code_of
from bindlib.study.experiment import Figure
from bindlib.study.jobs import RESULTS, StudyModel
from bindlib.tasks.pairs import Pair

_CAPTION = """
Each cell writes one site of each counterfactual into its original. Its colour is the share of the logit difference that
this restores: 0 is the original's difference, and 1 the counterfactual's. The logit difference is the first answer's
logit minus the mean of the others'. If an answer has several tokens, its pair's answers count by their
log-probabilities. Hover gives the 95% interval over pairs.
"""
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    model: StudyModel
    spec: ScanSpec
    pairs: list[Pair]

    @property
    def figure(self) -> Figure:
        return Figure(
            self.name, f"Scan: {self.name}", _CAPTION, "bindlib.figures.scan:scan", category="Scans", rank=2000
        )

    @cached_property
    def folder(self) -> Path:
        key = digest(self.model.spec, self.spec, ENGINE_VERSION, design.VERSION)
        return RESULTS / "runs" / self.model.name / "scans" / f"scan-{key}"

    @cached_property
    def chunks(self) -> list["Chunk"]:
        starts = range(0, len(self.pairs), design.PAIRS_AT_ONCE)
        return [Chunk(self, slice(start, start + design.PAIRS_AT_ONCE)) for start in starts]

    @property
    def missing(self) -> list["Chunk"]:
        whole = whole_files(self.folder, [chunk.path.name for chunk in self.chunks])
        return [chunk for chunk in self.chunks if chunk.path.name not in whole]

    @cached_property
    def _key(self) -> str:
        return digest(self.folder.name, [chunk.path.name for chunk in self.chunks], self.model.settings.beyond_context)

    @property
    def dataset(self) -> Path:
        return RESULTS / "datasets" / self.model.name / "scans" / f"{self.name}-{self._key}.json"

    @cached_property
    def manifest(self) -> Path:
        key = digest(self._key, code_of("bindlib.analysis.scan:tabulate"))
        return RESULTS / "tables" / self.model.name / "scans" / f"{self.name}-{key}.json"


@dataclass(frozen=True, eq=False)
class Chunk:
    scan: Scan
    pairs: slice

    @property
    def model(self) -> StudyModel:
        return self.scan.model

    @cached_property
    def path(self) -> Path:
        return self.scan.folder / f"{digest(self.scan.pairs[self.pairs])}.parquet"

    @cached_property
    def rows(self) -> int:
        """This and `tokens` are guesses, for a model of 32 layers and 32 heads."""
        positions = self.scan.spec.positions
        return round(
            self._sites
            * sum(n if positions == "each" else 1 if positions == "all" else len(positions) for n in self._lengths)
        )

    @cached_property
    def tokens(self) -> float:
        """As if the prompts parted in their middle."""
        again = {"each": [n**2 / 8 for n in self._lengths], "all": [n / 2 for n in self._lengths]}
        return (
            2 * sum(self._lengths) + (self._sites * sum(again.get(str(self.scan.spec.positions), ())) or self.rows) / 2
        )

    @property
    def _sites(self) -> int:
        spec = self.scan.spec
        return (32 if spec.layers is None else len(spec.layers)) * (32 if spec.site == "heads" else 1)

    @property
    def _lengths(self) -> list[float]:
        return [len(pair.original) / _CHARACTERS_PER_TOKEN for pair in self.scan.pairs[self.pairs]]
