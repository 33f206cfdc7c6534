"""What of a study is already done: which replicates are stored, and which pages are current."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from bindlib.store.files import read_record, whole_files
from bindlib.store.layout import missing_replicates
from bindlib.store.specs import digest
from bindlib.study.catalogue import AUTHORS, FIGURES
from bindlib.study.code import PACKAGE, code_digest
from bindlib.study.jobs import RESULTS, Planned, Shard, Table
from bindlib.study.study import Needs, Study

FIGURE_FOLDER = RESULTS / "figures"
REPORT_FOLDER = RESULTS / "report"
STAMPS = RESULTS / "jobs" / "stamps"


class Progress:
    """A page has a stable name, so a stamp says what it shows: the hash of its inputs' specs and its code."""

    def __init__(self, study: Study, targets: Callable[[], Iterable[str]] = tuple) -> None:
        self.study = study
        self.targets = targets  # of the build that is being planned; Snakemake knows them only after the rules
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
        return table.manifest.exists() and not self.pending_shards(table) and has_tables(table.manifest)

    def beside(self, figure: str) -> Needs:
        """What a figure shows without needing it: the tables that are built, or that this build makes anyway."""
        if not (wanted := self.study.beside(figure)):
            return []
        built = [name for target in self.targets() for name in self.study.figures_of(target)]
        coming = {path for name in built for path in _files(self.study.needs(name))}
        return [need for need in wanted if all(table.manifest in coming or self.is_whole(table) for table in need[1])]

    def shown_beside(self, figure: str) -> list[str]:
        """A stamp holds these, since its name is fixed before they are known."""
        return list(map(str, _files(self.beside(figure))))

    def inputs(self, figure: str) -> list[Path]:
        return [*_files(self.study.needs(figure)), *self._outside(figure)]

    def _outside(self, figure: str) -> list[Path]:
        return list(self.study.authors.fits) if figure == AUTHORS else []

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
        return (
            all(path.exists() for path in (*files, *self.inputs(figure)))
            and all(map(self.is_whole, tables))
            and all(map(has_tables, self._outside(figure)))
            and read_record(self.stamps[figure]).get("beside", []) == self.shown_beside(figure)
        )

    @cached_property
    def reported(self) -> list[str]:
        """The figures in the report of `all`: the default ones, and any other that is current."""
        return [name for name, figure in FIGURES.items() if figure.default or self._is_at_hand(name)]

    @cached_property
    def everything(self) -> list[str]:
        asked = self.study.figures_of("everything")
        return [name for name in FIGURES if name in asked or self._is_at_hand(name)]

    def _is_at_hand(self, figure: str) -> bool:
        """The authors' fits outlast a change of the models that are drawn beside them, which costs only a drawing."""
        return all(map(has_tables, self._outside(figure))) if figure == AUTHORS else self.is_current(figure)

    def report_stamp(self, figures: list[str]) -> Path:
        code = code_digest(["bindlib.report.site"], _page_files())
        return STAMPS / f"report-{digest([self.stamps[name].name for name in figures], code)}"


def _files(needs: Needs) -> list[Path]:
    verdicts = [request.run.condition.verdict for request, _ in needs]
    return list(dict.fromkeys([*verdicts, *(table.manifest for _, tables in needs for table in tables)]))


def has_tables(manifest: Path) -> bool:
    if not manifest.exists():
        return False
    names = {f"{name}.parquet" for name in read_record(manifest)["tables"]}
    return whole_files(manifest.with_suffix(""), names) == names


def _page_files() -> list[Path]:
    return [path for path in (PACKAGE / "report").rglob("*") if path.suffix in (".html", ".jinja", ".css", ".js")]


def clear_stamps(page: str) -> None:
    """Before a page is rewritten, so that going back to an earlier config finds no stamp of its own."""
    for stamp in STAMPS.glob(f"{page}-*"):
        stamp.unlink(missing_ok=True)
