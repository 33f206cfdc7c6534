"""A question about a user's pairs in a study. Each of its stages is a run, whose replicates are chunks of pairs."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from bindlib.circuits.questions import VERSION, Measure, Pairs, Question, Stage
from bindlib.designs.kind import Cost, Size
from bindlib.designs.subject import Fetched
from bindlib.errors import BindlibError, within
from bindlib.store.files import write_record
from bindlib.store.links import Link, read_link
from bindlib.store.parquet import open_table, write_table
from bindlib.store.results import Tables
from bindlib.store.specs import ENGINE_VERSION, digest
from bindlib.store.stamps import checksum
from bindlib.study.code import code_of
from bindlib.study.experiment import Analysis, Figure
from bindlib.study.jobs import RESULTS, Planned, Request, StudyModel, Table
from bindlib.tasks.pairs import Pair
from bindlib.upgrade.scans import take_up_chunks

if TYPE_CHECKING:
    from bindlib.running.runner import Runner


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    model: StudyModel
    question: Question
    texts: list[Pair]

    @property
    def figure(self) -> Figure:
        question = self.question
        return Figure(
            self.name, f"Scan: {self.name}", question.caption(self.texts), question.chart, category="Scans", rank=2000
        )

    @cached_property
    def table(self) -> Table:
        return self.requests[-1].table(Analysis(_Answer(code_of(self.question.tables))))

    @cached_property
    def requests(self) -> list[Request]:
        return [Request(self.name, stage, stage.chunks) for stage in self.stages]

    @cached_property
    def stages(self) -> list["PlannedStage"]:
        return [PlannedStage(self, at, stage) for at, stage in enumerate(self.question.stages(self.texts))]

    @property
    def folders(self) -> list[Path]:
        """Those that are known before any stage has run. They may hold rows of its pairs from an earlier build."""
        return [RESULTS / one.folder(one.stage.measure) for one in self.stages if not callable(one.stage.measure)]

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.texts, self.model.subject)

    @cached_property
    def key(self) -> str:
        model, texts = self.model, list(map(repr, self.texts))
        versions = ENGINE_VERSION, VERSION
        return digest(
            model.spec, repr(self.question), texts, model.settings.beyond_context, model.config.seed, versions
        )

    @cached_property
    def fault(self) -> str | None:
        try:
            with within(f"In `scans.{self.name}`"):
                self.question.check(self.pairs)
        except BindlibError as error:
            return str(error)
        return None


@dataclass(frozen=True)
class _Answer:
    """A scan's analysis. Like a plugin's, it knows the digest of its code."""

    code: str

    def __call__(self, scan: Scan) -> Tables:
        tables = scan.question.tables(scan.pairs, [stage.stored_rows() for stage in scan.stages])
        for doubt in scan.question.doubts(tables):
            print(f"Warning: `scans.{scan.name}`: {doubt}", file=sys.stderr)
        return tables


@dataclass(frozen=True, eq=False)
class PlannedStage(Planned):
    scan: Scan
    number: int
    stage: Stage

    @property
    def model(self) -> StudyModel:
        return self.scan.model

    @property
    def earlier(self) -> Sequence[Request]:
        return self.scan.requests[: self.number]

    @cached_property
    def chunks(self) -> int:
        return len(self.stage.chunks)

    def cost(self, fetched: Fetched | None) -> Cost:
        whole = self.stage.cost(*((fetched.n_layers, fetched.n_heads) if fetched else (Size.n_layers, Size.n_heads)))
        count = self.chunks
        return replace(whole, tokens=whole.tokens / count, prompts=whole.prompts // count, rows=whole.rows // count)

    @property
    def label(self) -> str:
        return self.scan.name

    @property
    def stem(self) -> Path:
        return Path(self.model.name, "scans", f"{self.label}-{digest(self.scan.key, self.number)}")

    @property
    def premise(self) -> str | None:
        """The commit is unknown until `fetch`, and it may move while the run's name stays.

        Earlier rows count by their content: computed again elsewhere, they may round otherwise and choose other cells.
        """
        sums = [checksum(path) for stage in self.scan.stages[: self.number] for path in stage.files()]
        return digest(self.model.subject.fetched.commit, sums) if self.model.fetched.exists() else None

    def files(self) -> list[Path]:
        """Its link, and the chunks that this names."""
        link = read_link(self.link)
        return [self.link, *(link.paths(RESULTS, self.chunks) if link else ())]

    def is_linked_by_planning(self, stored: Link | None) -> bool:
        """So that pairs which were added are seen to be the only work, and a new name to be none."""
        return not stored

    def folder(self, measure: Measure) -> Path:
        return Path(
            "runs",
            self.model.name,
            "scans",
            f"scan-{digest(self.model.spec, measure, ENGINE_VERSION, measure.version)}",
        )

    @cached_property
    def measure(self) -> Measure:
        return self.stage.measure_after(self.scan.pairs, [one.stored_rows() for one in self.scan.stages[: self.number]])

    def try_dataset(self) -> None:
        if self.scan.fault:
            raise BindlibError(self.scan.fault)
        write_record(self.dataset, {"pairs": len(self.scan.texts)})

    def linked(self, replicates: int) -> Link:
        for link in (read_link(request.run.link) for request in self.earlier):
            if link and link.failure:
                return Link(None, link.failure, self.premise)
        keys = (digest(self.measure.key(self.scan.pairs, chunk)) for chunk in self.stage.chunks)
        files = [f"{key}-{digest(self.model.subject.fetched.commit)}.parquet" for key in keys]
        return Link(str(self.folder(self.measure)), None, self.premise, files)

    def upgrade(self, runner: "Runner", files: Sequence[Path]) -> None:
        take_up_chunks(runner, self.measure, self.scan.pairs, dict(zip(files, self.stage.chunks, strict=True)))

    def compute(self, runner: "Runner", replicates: Sequence[int]) -> None:
        if self.scan.fault:  # a bad pair in any chunk is found before the model is loaded
            raise BindlibError(self.scan.fault)
        files, chunks = self.linked(self.chunks).paths(RESULTS, self.chunks), self.stage.chunks
        tables = self.measure.rows(runner, self.scan.pairs, [chunks[at] for at in replicates])
        runner.load()
        started, tokens = time.monotonic(), self.cost(runner.fetched).tokens
        for at, rows in zip(replicates, tables, strict=True):
            write_table(files[at], rows, about=runner.provenance(self.measure))
            runner.clock(tokens, time.monotonic() - started)
            started = time.monotonic()

    def opened(self, replicates: int) -> Scan:
        return self.scan

    def stored_rows(self) -> pl.DataFrame:
        link = read_link(self.link)
        if not link or link.verdict != self.premise or link.missing(RESULTS, self.chunks):
            raise BindlibError(f"Some rows of `scans.{self.scan.name}` are missing. Run the workflow again.")
        return self.stage.joined(open_table(path).read() for path in link.paths(RESULTS, self.chunks))
