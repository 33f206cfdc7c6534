"""What of a study is already done: which replicates are stored, and which pages are current."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from bindlib.errors import BindlibError
from bindlib.store.files import read_record, whole_files
from bindlib.store.links import Link, read_link
from bindlib.store.setups import Setup
from bindlib.store.specs import digest
from bindlib.store.stamps import checksum, is_stamped
from bindlib.study.code import PACKAGE, code_digest, code_of
from bindlib.study.jobs import RESULTS, Condition, Planned, Shard, Table
from bindlib.study.setups import setup_of
from bindlib.study.study import Needs, Study, conditions_of


class Progress:
    """What the results folder holds of a study, as it is when each thing is first asked."""

    def __init__(self, study: Study, targets: Callable[[], Iterable[str]] = tuple, is_planning: bool = False) -> None:
        self.study, self.is_planning = study, is_planning
        self.targets = targets  # of the build that is being planned; Snakemake knows them only after the rules
        self.relinked: dict[Planned, Link] = {}  # the links that this build must write before its jobs read them
        self._missing: dict[Planned, set[int]] = {}
        self._judged: dict[Condition, bool] = {}

    def is_judged(self, condition: Condition) -> bool:
        """Whether it has a verdict, and one that follows from its model's localization as that is now."""
        if condition not in self._judged:
            verdict, localized = condition.verdict, condition.model.localized
            self._judged[condition] = verdict.exists() and (
                not localized.exists() or read_record(verdict)["localized"] == read_record(localized)
            )
        return self._judged[condition]

    def missing(self, run: Planned) -> set[int]:
        """The replicates that the study wants of a run, and that are absent, damaged or of an earlier verdict."""
        if run not in self._missing:
            link, wanted = self.link(run), self.study.replicates_of(run)
            self._missing[run] = link.missing(RESULTS, wanted) if link else set(range(wanted))
        return self._missing[run]

    def link(self, run: Planned) -> Link | None:
        """None until a job has linked it as its verdicts are now, unless planning can."""
        if not all(map(self.is_judged, run.conditions)):
            return None
        if any(self.missing(request.run) or request.run in self.relinked for request in run.earlier):
            return None
        stored = read_link(run.link)
        if stored and stored.verdict != run.premise:
            stored = None
        is_settled = stored and (stored.failure or self.study.inputs.is_received)
        if is_settled or not (self.is_planning and run.model.fetched.exists() and run.is_linked_by_planning(stored)):
            return stored
        try:
            link = run.linked(self.study.replicates_of(run))
        except BindlibError:  # the job that draws it will say why
            return None
        if not (stored and stored.covers(link)):
            self.relinked[run] = link
        return link

    def missing_of(self, shard: Shard) -> set[int]:
        return self.missing(shard.run).intersection(shard.replicates)

    def pending_shards(self, table: Table) -> list[Shard]:
        return list(filter(self.missing_of, self.study.shards_of(table)))

    def is_whole(self, table: Table) -> bool:
        if self.pending_shards(table) or not has_tables(table.manifest):
            return False
        manifest, link = read_record(table.manifest), read_link(table.run.link)
        if not link or table.run in self.relinked:
            return False
        return manifest["run"] == link.identity(table.replicates) and link.failure in (None, manifest["failure"])

    def beside(self, figure: str) -> Needs:
        """What a figure shows without needing it: the tables that are built, or that this build makes anyway."""
        if not (wanted := self.study.beside(figure)):
            return []
        built = self.study.figures_for(self.targets())
        coming = {path for name in built for path in _files(self.study.needs(name))}
        return [need for need in wanted if all(table.manifest in coming or self.is_whole(table) for table in need[1])]

    def shown_beside(self, figure: str) -> list[Path]:
        return _files(self.beside(figure))

    def inputs(self, figure: str) -> list[Path]:
        return [*_files(self.study.needs(figure)), *self.outside(figure)]

    def outside(self, figure: str) -> list[Path]:
        """The tables of a figure's own steps, which draw on no run."""
        return [step.manifest for step in self.study.steps[figure]]

    def has_outside(self, figure: str) -> bool:
        return all(map(has_tables, self.outside(figure)))

    @cached_property
    def stamps(self) -> dict[str, Path]:
        stamps, page = {}, code_digest(["bindlib.report.figure_page", "bindlib.figures.settings"], _page_files())
        for name, figure in self.study.figures.items():
            words = figure.title, figure.caption, figure.paper, figure.category
            key = digest(list(map(str, self.inputs(name))), code_of(figure.plot), page, words, self._checkpoints(name))
            stamps[name] = self.study.folders.stamps / f"{name}-{key}"
        return stamps

    def _checkpoints(self, figure: str) -> list[Setup]:
        """A page names each model's folder and series, which no run's path depends on."""
        models = dict.fromkeys(request.run.model for request, _ in self.study.needs(figure))
        return [setup_of(model, None) for model in models]

    def exported(self, figure: str) -> str:
        """What a figure's image or table shows."""
        return digest(self.made_from([figure], "exports"), self.study.config.export.model_dump())

    def shows(self, figure: str) -> str:
        """A stamp's name is fixed before its inputs are made, so it holds this digest of their contents."""
        inputs = {str(path): checksum(path) for path in (*self.inputs(figure), *self.shown_beside(figure))}
        return digest(self.stamps[figure].name, inputs)

    def is_current(self, figure: str) -> bool:
        needs = self.study.needs(figure)
        return (
            self.stamps[figure].exists()
            and all(map(self.is_judged, conditions_of(needs)))
            and all(self.is_whole(table) for _, tables in needs for table in tables)
            and self.has_outside(figure)
            and is_stamped(self.study.folders.figures, self.stamps[figure], self.shows(figure))
        )

    def made_from(self, figures: Iterable[str], module: str) -> str:
        """What the report or an image shows: some figures as they were drawn, through the code of a module."""
        return digest([checksum(self.stamps[name]) for name in figures], code_digest([f"bindlib.report.{module}"], []))

    @cached_property
    def reported(self) -> list[str]:
        """The figures in the report: the default ones, those that this build is asked for, and any that is current."""
        asked = set(self.study.figures_for(["all", *self.targets()])) - self.study.failed_plugins.keys()
        return [name for name in self.study.figures if name in asked or self._is_at_hand(name)]

    def _is_at_hand(self, figure: str) -> bool:
        """A figure's steps outlast a change of the runs that are drawn beside them, which costs only a drawing."""
        return self.has_outside(figure) if self.outside(figure) else self.is_current(figure)

    @cached_property
    def report_stamp(self) -> Path:
        """Its name is needed before the targets are known, so only its content says which figures are shown."""
        key = digest(
            [stamp.name for stamp in self.stamps.values()], code_digest(["bindlib.report.site"], _page_files())
        )
        return self.study.folders.stamps / f"report-{key}"


def _files(needs: Needs) -> list[Path]:
    verdicts = [condition.verdict for condition in conditions_of(needs)]
    return list(dict.fromkeys([*verdicts, *(table.manifest for _, tables in needs for table in tables)]))


def has_tables(manifest: Path) -> bool:
    if not manifest.exists():
        return False
    names = {f"{name}.parquet" for name in read_record(manifest)["tables"]}
    return whole_files(manifest.with_suffix(""), names) == names


def _page_files() -> list[Path]:
    return [path for path in (PACKAGE / "report").rglob("*") if path.suffix in (".html", ".jinja", ".css", ".js")]
