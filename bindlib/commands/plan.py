"""What of a study is done and what remains, from its config and its results alone."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from math import nan

from bindlib.designs import KINDS
from bindlib.designs.kind import Cost, Size
from bindlib.engine.room import Weights
from bindlib.errors import BindlibError, LoadError
from bindlib.store.links import Link
from bindlib.store.specs import Design
from bindlib.study.designed import Designed
from bindlib.study.jobs import RESULTS, Condition, Planned, Request, StudyModel, Table
from bindlib.study.preparation import clean_design
from bindlib.study.progress import Progress
from bindlib.study.rates import seconds_per_token
from bindlib.study.study import Study, conditions_of

PREPARATION = "localize and gate"
_FILE_BYTES, _ROW_BYTES, _TOKEN_BYTES, _FLOAT_BYTES = 18_000, 16, 0.4, 4  # in compressed Parquet


@dataclass(frozen=True)
class Work:
    """Some replicates. Only `rows` can be exact."""

    rows: int = 0
    tokens: float = 0
    flops: float = 0  # NaN until the model's size is known
    disk: float = 0  # in bytes
    guessed_rows: int = 0  # those of `rows` that are an estimate
    seconds: float = 0  # NaN until the model has run here
    search_flops: float = 0  # those of `flops` that an analysis spends, and no patch job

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
    figures, lines, progress = figures_named(study, targets), [], Progress(study, is_planning=True)
    for figure in figures:
        study.require_runnable(figure)
    needs = [need for figure in figures for need in study.needs(figure)]
    analysed = {table for _, tables in needs for table in tables}
    wanted = {request for request, tables in needs if tables}
    for model in study.models.values():
        conditions = [condition for condition in conditions_of(needs) if condition.model is model]
        ledger = _Ledger(model, progress)
        lines += [ledger.preparation(conditions)] if conditions else []
        for name, requests in study.requests.items():
            if own := [r for r in requests if r in wanted and r.run.model is model]:
                lines.append(ledger.experiment(name, own, analysed))
    return lines


def patching_left(study: Study, figures: Sequence[str]) -> float:
    """The arithmetic that these figures still need of patch jobs."""
    lines = plan(study, figures) if figures else []
    return sum(line.left.flops - line.left.search_flops for line in lines if line.experiment != PREPARATION)


def memory(study: Study) -> dict[str, str]:
    """What a copy of each model needs, of those that are fetched."""
    counts = {name: model.subject.fetched.weights for name, model in study.models.items() if model.fetched.exists()}
    return {name: Weights(*some).needs(study.models[name].spec.dtype) for name, some in counts.items() if some}


def figures_named(study: Study, targets: Sequence[str]) -> list[str]:
    known = ["all", "everything", "fetch", *study.figures, *study.catalogue.broken]
    if unknown := [target for target in targets if target not in known]:
        raise study.no_such_target(unknown[0])
    for target in (target for target in targets if target in study.catalogue.broken):
        study.require_runnable(target)
    return [figure for target in targets or ["all"] for figure in study.figures_of(target)]


class _Ledger:
    """One model's account, in which each replicate of each run is entered once."""

    def __init__(self, model: StudyModel, progress: Progress) -> None:
        self.model, self.progress = model, progress
        self.fetched = model.subject.fetched if model.fetched.exists() else None
        self.pace = seconds_per_token(model) or nan
        self.entered: dict[Planned, int] = {}

    def preparation(self, conditions: list[Condition]) -> Line:
        """As if one prompt style were tried."""
        model, config = self.model, self.model.config
        judged = {condition.key: condition for condition in conditions}
        work = {True: Work(), False: Work()}
        found_on = {model.localization.key: model.localization} if model.needs_localizing else {}
        for key, condition in (found_on | judged).items():
            done = (condition.verdict if key in judged else model.localized).exists()
            clean = clean_design(config.gate, condition.n_groups, condition.t_entity)
            work[done] += self._guessed(condition, clean, config.gate.replicates)
            if key in judged or model.settings.layer == "auto":
                work[done] += self._guessed(condition, condition.sweeps[0], config.localization.replicates)
        return Line(model.name, PREPARATION, work[True], work[False])

    def experiment(self, name: str, requests: list[Request], analysed: set[Table]) -> Line:
        done, left, shared, stopped = Work(), Work(), 0, 0
        for request in (one for last in requests for one in (*last.run.earlier, last)):
            run = request.run
            own = range(self.entered.get(run, 0), request.replicates)
            self.entered[run] = max(own.start, own.stop)
            shared += own.start > 0
            link = self._link(request)
            if link and link.failure:
                stopped += 1
                continue
            missing = len(link.missing(RESULTS, request.replicates).intersection(own) if link else own)
            cost = self._cost(run, is_linked=bool(link))
            done, left = done + self._work(cost, len(own) - missing), left + self._work(cost, missing)
            for table in analysed:
                if (table.run, table.replicates) == (run, request.replicates) and table.analysis.further_tokens:
                    further = self._further(table)
                    done, left = (done + further, left) if table.manifest.exists() else (done, left + further)
        return Line(self.model.name, name, done, left, shared, stopped)

    def _further(self, table: Table) -> Work:
        """An analysis's own use of the model. It counts as left until that has ended, and as if none were shared."""
        assert isinstance(table.run, Designed) and table.analysis.further_tokens
        tokens = table.analysis.further_tokens(table.run.size(self.fetched), table.replicates)
        flops = self._flops(tokens)
        return Work(tokens=tokens, flops=flops, seconds=tokens * self.pace, search_flops=flops)

    def _flops(self, tokens: float) -> float:
        return 2 * self.fetched.parameters * tokens if self.fetched and self.fetched.parameters else nan

    def _link(self, request: Request) -> Link | None:
        """None until jobs have found what the run follows from. One that no job has linked may yet be stored."""
        if not self.fetched:
            return None
        try:
            return self.progress.link(request.run) or request.run.linked(request.replicates)
        except LoadError:
            raise
        except BindlibError:
            return None

    def _cost(self, run: Planned, is_linked: bool) -> Cost:
        """The number of a design's rows may depend on the model's size, and on its layers near ℓ.

        A row costs more for each further token that is patched.
        """
        if not isinstance(run, Designed):
            return run.cost(self.fetched)
        design, size = run.design, run.size(self.fetched)
        if is_linked:  # Of the layers, only their number counts.
            dataset = run.resolve()[0]
            resolved = replace(design, shifts=(0,) * len(dataset.layers), layers=())
            size = replace(size, design=resolved, offsets=dataset.prompting.offsets)
        cost, larger = run.kind.cost(size), replace(size, n_layers=2 * Size.n_layers, n_heads=2 * Size.n_heads)
        is_sized = self.fetched or run.kind.cost(larger).rows == cost.rows
        is_sure = (is_linked or design.shifts == (0,)) and is_sized and not design.fine
        return replace(cost, is_exact=bool(cost.is_exact and is_sure), floats=cost.floats or design.n_groups)

    def _guessed(self, condition: Condition, design: Design, replicates: int) -> Work:
        cost = self._cost(Designed(condition, design, KINDS[design.kind]), is_linked=False)
        return self._work(replace(cost, is_exact=False), replicates)

    def _work(self, cost: Cost, replicates: int) -> Work:
        if not replicates:
            return Work()
        tokens = cost.tokens if self.model.spec.engine == "fast" else cost.rows * cost.length * cost.passes
        row_bytes = _ROW_BYTES + _FLOAT_BYTES * (cost.floats or 1)
        disk = _FILE_BYTES + cost.prompts * cost.length * _TOKEN_BYTES + cost.rows * row_bytes
        each = Work(
            cost.rows, tokens, self._flops(tokens), disk, 0 if cost.is_exact else cost.rows, cost.tokens * self.pace
        )
        return Work(*(replicates * amount for amount in astuple(each)))
