"""What of a study is done and what remains, from its config and its results alone."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from math import nan

from bindlib.designs.kind import Kind, Size
from bindlib.store.layout import missing_files
from bindlib.store.specs import Design
from bindlib.study.cost import reference_tokens, replicate_bytes
from bindlib.study.jobs import Planned, Request, StudyModel
from bindlib.study.preparation import clean_design
from bindlib.study.rates import seconds_per_token
from bindlib.study.resolving import open_subject, resolve
from bindlib.study.scans import Chunk, Scan
from bindlib.study.study import Study
from bindlib.tasks.task import Task

PREPARATION = "localize and gate"
_SCAN_ROW_BYTES = 10


@dataclass(frozen=True)
class Work:
    """Some replicates. Only `rows` can be exact."""

    rows: int = 0
    tokens: float = 0
    flops: float = 0  # NaN until the model's size is known
    disk: float = 0  # in bytes
    guessed_rows: int = 0  # those of `rows` that are an estimate
    seconds: float = 0  # NaN until the model has run here

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Line:
    """An experiment's own work on one model: what an earlier line has counted is left out."""

    model: str
    experiment: str
    done: Work
    left: Work
    shared: int = 0  # its runs that an earlier line has too
    stopped: int = 0  # its runs that a verdict has ruled out


def plan(study: Study, targets: Sequence[str] = ()) -> list[Line]:
    figures, lines = _figures(study, targets), []
    for figure in figures:
        study.require_runnable(figure)
    needs = [need for figure in figures for need in study.needs(figure)]
    analysed = {request for request, tables in needs if tables}
    for model in study.models.values():
        runs = [request.run for request, _ in needs if request.run.condition.model is model]
        ledger = _Ledger(model, study.catalogue.kinds)
        lines += [ledger.preparation(runs)] if runs else []
        lines += [ledger.scan(scan) for name, scan in study.scans.items() if name in figures and scan.model is model]
        for name, requests in study.requests.items():
            if own := [r for r in requests if r in analysed and r.run.condition.model is model]:
                lines.append(ledger.experiment(name, own))
    return lines


def _figures(study: Study, targets: Sequence[str]) -> list[str]:
    known = ["all", "everything", "fetch", *study.figures, *study.catalogue.broken]
    if unknown := [target for target in targets if target not in known]:
        raise study.no_such_target(unknown[0])
    for target in (target for target in targets if target in study.catalogue.broken):
        study.require_runnable(target)
    return [figure for target in targets or ["all"] for figure in study.figures_of(target)]


class _Ledger:
    """One model's account, in which each replicate of each run is entered once."""

    def __init__(self, model: StudyModel, kinds: dict[str, Kind]) -> None:
        self.model, self.kinds = model, kinds
        self.subject = open_subject(model) if model.fetched.exists() else None
        self.fetched = self.subject.fetched if self.subject else None
        self.pace = seconds_per_token(model) or nan
        self.entered: dict[Planned, int] = {}

    def preparation(self, runs: list[Planned]) -> Line:
        """As if one prompt style were tried."""
        model, config = self.model, self.model.config
        judged = {run.condition.key: run.condition for run in runs}
        work = {True: Work(), False: Work()}
        found_on = {model.localization.key: model.localization} if model.needs_localizing else {}
        for key, condition in (found_on | judged).items():
            done = (condition.verdict if key in judged else model.localized).exists()
            clean = clean_design(config.gate, condition.n_groups, condition.t_entity)
            work[done] += self._work(condition.task, clean, config.gate.replicates, is_sure=False)
            if key in judged or model.settings.layer == "auto":
                work[done] += self._work(
                    condition.task, condition.sweeps[0], config.localization.replicates, is_sure=False
                )
        return Line(model.name, PREPARATION, work[True], work[False])

    def experiment(self, name: str, requests: list[Request]) -> Line:
        done, left, shared, stopped = Work(), Work(), 0, 0
        for request in requests:
            run, task = request.run, request.run.condition.task
            own = range(self.entered.get(run, 0), request.replicates)
            self.entered[run] = max(own.start, own.stop)
            shared += own.start > 0
            if not (subject := self.subject) or not run.condition.verdict.exists():  # ℓ is unknown
                left += self._work(task, run.design, len(own), is_sure=run.design.shifts == (0,))
                continue
            dataset, failure = resolve(run, subject)
            if failure:
                stopped += 1
                continue
            missing = len(missing_files(subject.files(dataset, subject.spec_of(dataset), own)))
            design = replace(run.design, shifts=(0,) * len(dataset.layers), layers=())  # only their number counts
            done, left = done + self._work(task, design, len(own) - missing), left + self._work(task, design, missing)
        return Line(self.model.name, name, done, left, shared, stopped)

    def scan(self, scan: Scan) -> Line:
        def work(chunks: list[Chunk]) -> Work:
            rows, tokens = sum(chunk.rows for chunk in chunks), sum(chunk.tokens for chunk in chunks)
            amounts = rows, tokens, self._flops(tokens), rows * _SCAN_ROW_BYTES, rows, tokens * self.pace
            return Work(*amounts) if chunks else Work()

        missing = scan.missing
        return Line(self.model.name, scan.name, work([c for c in scan.chunks if c not in missing]), work(missing))

    def _flops(self, tokens: float) -> float:
        return 2 * self.fetched.parameters * tokens if self.fetched and self.fetched.parameters else nan

    def _work(self, task: Task, design: Design, replicates: int, is_sure: bool = True) -> Work:
        if not replicates:
            return Work()
        known = self.fetched
        size = (
            Size(design, task, known.n_layers, known.n_heads, known.width or Size.hidden)
            if known
            else Size(design, task)
        )
        cost = self.kinds[design.kind].cost(size)
        tokens = replicates * (cost.tokens if self.model.spec.engine == "fast" else reference_tokens(cost))
        disk = replicate_bytes(design, cost)
        is_sure = (
            is_sure
            and cost.is_exact
            and not design.fine
            and bool(known or not (design.layer_step or design.kind == "heads"))
        )
        rows, seconds = replicates * cost.rows, replicates * cost.tokens * self.pace
        return Work(rows, tokens, self._flops(tokens), replicates * disk, 0 if is_sure else rows, seconds)
