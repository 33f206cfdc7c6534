"""A scan in a study: its pairs in chunks, each stored under the hashes of its own text and of the model's commit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from bindlib.designs import scan as design
from bindlib.designs.trials import PAIRS_AT_ONCE
from bindlib.store.files import read_record, whole_files
from bindlib.store.parquet import header_of, open_table
from bindlib.store.specs import ENGINE_VERSION, ScanSpec, digest
from bindlib.study.code import code_digest
from bindlib.study.experiment import Figure
from bindlib.study.jobs import RESULTS, StudyModel
from bindlib.tasks.pairs import Pair, metric_of
from bindlib.tasks.tokens import Tokenization

_CAPTION = """
Each cell writes one site of each counterfactual into its original. Its colour is the share of the {metric} that this
restores: 0 is the original's, and 1 the counterfactual's. {measures} Hover gives the 95% interval over pairs.

Pairs have one layout if they are equally long and have the same marks or, without marks, first differ at the same
token. A position that counts from the start is pooled only within a layout.
"""
_ONE_ANSWER = "A pair with one answer counts by the log-probability of that whole answer."
_SEVERAL_ANSWERS = """The logit difference is the first answer's logit minus the mean of the others'. If an answer has
several tokens, its pair's answers count by their log-probabilities."""
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    model: StudyModel
    spec: ScanSpec
    pairs: list[Pair]

    @property
    def figure(self) -> Figure:
        measures = sorted({_ONE_ANSWER if len(pair.answers) == 1 else _SEVERAL_ANSWERS for pair in self.pairs})
        caption = _CAPTION.format(metric=metric_of(self.pairs), measures=" ".join(measures))
        return Figure(
            self.name, f"Scan: {self.name}", caption, "bindlib.figures.scan:scan", category="Scans", rank=2000
        )

    @cached_property
    def folder(self) -> Path:
        key = digest(self.model.spec, self.spec, ENGINE_VERSION, design.VERSION)
        return RESULTS / "runs" / self.model.name / "scans" / f"scan-{key}"

    @cached_property
    def chunks(self) -> list["Chunk"]:
        starts = range(0, len(self.pairs), PAIRS_AT_ONCE)
        return [Chunk(self, slice(start, start + PAIRS_AT_ONCE)) for start in starts]

    def files(self, chunks: Sequence["Chunk"]) -> dict["Chunk", Path]:
        """Where those of some chunks lie that are stored for the model's commit, which is unknown before `fetch`."""
        if not self.model.fetched.exists():
            return {}
        commit, _ = self.fetched
        own = {chunk: chunk.file(commit) for chunk in chunks}
        whole = whole_files(self.folder, [path.name for path in own.values()])
        files = {chunk: path for chunk, path in own.items() if path.name in whole}
        if self.spec.module:  # only the model can show that its early rows are right
            return files
        return files | {chunk: chunk.path for chunk in self.early([chunk for chunk in chunks if chunk not in files])}

    def early(self, chunks: Sequence["Chunk"]) -> list["Chunk"]:
        """Those that have an early file of the model's commit, whose answers were scored as they are now."""
        whole, (commit, _) = whole_files(self.folder, [chunk.path.name for chunk in chunks]), self.fetched
        stored = (chunk for chunk in chunks if chunk.path.name in whole)
        return [chunk for chunk in stored if chunk.early_commit == commit and chunk.was_right]

    @property
    def missing(self) -> list["Chunk"]:
        files = self.files(self.chunks)
        return [chunk for chunk in self.chunks if chunk not in files]

    @property
    def is_summarized(self) -> bool:
        """The manifest is named before the commit is known, so it holds the commit of its rows."""
        is_there = self.dataset.exists() and self.manifest.exists() and not self.missing
        return is_there and read_record(self.manifest)["run"] == self.fetched[0]

    @property
    def fetched(self) -> tuple[str | None, Tokenization]:
        """The model's commit and tokenizer."""
        path = self.model.fetched
        return _read_fetched(path.absolute(), path.stat().st_ctime_ns)

    @cached_property
    def _key(self) -> str:
        names = [chunk.path.name for chunk in self.chunks]
        marks = [pair.marks for pair in self.pairs]
        return digest(self.folder.name, names, marks, self.model.settings.beyond_context, metric_of(self.pairs))

    @property
    def dataset(self) -> Path:
        return RESULTS / "datasets" / self.model.name / "scans" / f"{self.name}-{self._key}.json"

    @cached_property
    def manifest(self) -> Path:
        code = code_digest(
            ["bindlib.analysis.scan", "bindlib.tasks.layouts", "bindlib.tasks.marks", "bindlib.tasks.tokens"], []
        )
        return RESULTS / "tables" / self.model.name / "scans" / f"{self.name}-{digest(self._key, code)}.json"


@lru_cache(maxsize=4)
def _read_fetched(path: Path, changed: int) -> tuple[str | None, Tokenization]:
    """The record holds a whole tokenizer, so it is read again only once it has `changed`."""
    record = read_record(path)
    return record["commit"], Tokenization(**record["tokenization"])


@dataclass(frozen=True, eq=False)
class Chunk:
    scan: Scan
    pairs: slice

    @property
    def model(self) -> StudyModel:
        return self.scan.model

    @cached_property
    def path(self) -> Path:
        """Names it among a study's work. A file of this name is an early one, with its commit only in its header."""
        return self.scan.folder / f"{digest(self.scan.pairs[self.pairs])}.parquet"

    def file(self, commit: str | None) -> Path:
        return self.path.with_stem(f"{self.path.stem}-{digest(commit)}")

    @cached_property
    def early_commit(self) -> str | None:
        return header_of(open_table(self.path))["commit"]

    @cached_property
    def was_right(self) -> bool:
        """Whether an early file of the model's commit has the rows that would be computed now."""
        _, tokenization = self.scan.fetched
        return not any(design.early_fault(pair, tokenization) for pair in self.scan.pairs[self.pairs])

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
