"""What of a study is already done: which replicates are stored, and which pages are current."""

from functools import cached_property
from pathlib import Path

from bindlib.store.files import read_record, whole_files
from bindlib.store.layout import missing_replicates
from bindlib.store.specs import digest
from bindlib.study.catalogue import FIGURES
from bindlib.study.code import PACKAGE, code_digest
from bindlib.study.jobs import RESULTS, Planned, Shard, Table
from bindlib.study.study import Study

FIGURE_FOLDER = RESULTS / "figures"
REPORT_FOLDER = RESULTS / "report"
STAMPS = RESULTS / "jobs" / "stamps"


class Progress:
    """A page has a stable name, so a stamp says what it shows: the hash of its inputs' specs and its code."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._missing: dict[Planned, set[int]] = {}

    def missing(self, run: Planned) -> set[int]:
        """The replicates that the study wants of a run, and that are absent or damaged."""
        if run not in self._missing:
            wanted = range(self.study.shards[run][-1].replicates.stop)
            if not run.link.exists():
                self._missing[run] = set(wanted)
            else:
                folder = read_record(run.link)["folder"]
                self._missing[run] = set(missing_replicates(RESULTS / folder, wanted) if folder else ())
        return self._missing[run]

    def pending_shards(self, table: Table) -> list[Shard]:
        missing, shards = self.missing(table.run), self.study.shards[table.run]
        return [s for s in shards if s.replicates.start < table.replicates and missing.intersection(s.replicates)]

    def is_whole(self, table: Table) -> bool:
        if not table.manifest.exists() or self.pending_shards(table):
            return False
        names = {f"{name}.parquet" for name in read_record(table.manifest)["tables"]}
        return whole_files(table.manifest.with_suffix(""), names) == names

    def inputs(self, figure: str) -> list[Path]:
        needs = self.study.needs(figure)
        verdicts = [request.run.condition.verdict for request, _ in needs]
        return list(dict.fromkeys([*verdicts, *(table.manifest for _, tables in needs for table in tables)]))

    @cached_property
    def stamps(self) -> dict[str, Path]:
        stamps = {}
        for name, figure in FIGURES.items():
            modules = [f"bindlib.figures.{figure.module}", "bindlib.report.figure_page"]
            code = code_digest(modules, [*(PACKAGE / "figures" / "captions").glob(f"{name}.rst"), *_page_files()])
            stamps[name] = STAMPS / f"{name}-{digest([str(path) for path in self.inputs(name)], code, figure.title)}"
        return stamps

    def is_current(self, figure: str) -> bool:
        files = [
            self.stamps[figure],
            *(FIGURE_FOLDER / f"{figure}.{suffix}" for suffix in ("html", "csv", "json")),
        ]
        tables = (table for _, tables in self.study.needs(figure) for table in tables)
        return all(path.exists() for path in (*files, *self.inputs(figure))) and all(map(self.is_whole, tables))

    @cached_property
    def reported(self) -> list[str]:
        """The figures in the report of `all`: the default ones, and any other that is current."""
        return [name for name, figure in FIGURES.items() if figure.default or self.is_current(name)]

    def report_stamp(self, figures: list[str]) -> Path:
        code = code_digest(["bindlib.report.site"], _page_files())
        return STAMPS / f"report-{digest([self.stamps[name].name for name in figures], code)}"


def _page_files() -> list[Path]:
    return [path for path in (PACKAGE / "report").rglob("*") if path.suffix in (".html", ".jinja", ".css", ".js")]


def clear_stamps(page: str) -> None:
    """Before a page is rewritten, so that going back to an earlier config finds no stamp of its own."""
    for stamp in STAMPS.glob(f"{page}-*"):
        stamp.unlink(missing_ok=True)
