"""Find the results that no recorded study reaches. Only `delete` and `forget` change anything."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bindlib.errors import BindlibError
from bindlib.store.files import read_record
from bindlib.store.parquet import stored_spec
from bindlib.store.results import further_runs
from bindlib.store.specs import Design, RunSpec
from bindlib.study.folders import STUDIES
from bindlib.study.jobs import RESULTS, Table
from bindlib.study.preparation import clean_design, ending_designs
from bindlib.study.records import thaw
from bindlib.study.study import Study

# Only what the workflow names by a hash is ever a candidate, so a user's own files are not.
_KEY = "[0-9a-f]" * 12
_HASHED = [f"models/*/{_KEY}.json", f"jobs/study-{_KEY}.json"]
_HASHED += [f"{top}/*/*/*-{_KEY}{suffix}" for top in ("datasets", "runs", "tables") for suffix in ("", ".json")]
_WRITTEN = ("models", "datasets", "runs", "tables", "jobs", "studies", "figures", "report")
_WRITING_SECONDS = 3600  # a younger .partial file may still be open


@dataclass(frozen=True)
class Recorded:
    name: str
    flags: list[str]
    reaches: list[Path]
    holds: list[Path]  # what its earlier versions reached, until a build of this one succeeds


@dataclass(frozen=True)
class Unreached:
    path: Path
    size: int  # in bytes


def recorded_studies() -> list[Recorded]:
    records = {path.stem: read_record(path) for path in sorted(STUDIES.glob("*.json"))}
    return [
        Recorded(
            name, record["flags"], *([RESULTS / path for path in record.get(key, [])] for key in ("reaches", "holds"))
        )
        for name, record in records.items()
    ]


def without(studies: list[Recorded], names: list[str]) -> list[Recorded]:
    if not studies:
        raise BindlibError(f"{STUDIES} records no study, so nothing can be told apart. Run each study first.")
    known = [study.name for study in studies]
    if unknown := [name for name in names if name not in known]:
        raise BindlibError(f"No recorded study is named {unknown[0]!r}. Choose from: {', '.join(known)}.")
    return [study for study in studies if study.name not in names]


def unreached(studies: list[Recorded]) -> list[Unreached]:
    """Results that none of these studies reaches, and what failed writes left behind."""
    stored = {path for pattern in _HASHED for path in RESULTS.glob(pattern) if _is_inside(path)}
    reached = {path for study in studies for path in reached_by(study)}
    specs = {path: stored_spec(path) for path in stored - reached if path.is_dir() and path.parts[1] == "runs"}
    for study in studies if specs else ():
        thawed = _thawed(study)
        reached |= {*_reusable(thawed, specs), *_searched(thawed)}
    found = stored - reached
    found |= {path for path in _leftovers() if path.parent not in found}
    return [Unreached(path, _size(path)) for path in sorted(found)]


def delete(found: list[Unreached]) -> None:
    """Records go first, so that an interruption leaves none that names a folder half gone."""
    for path in sorted((item.path for item in found), key=Path.is_dir):
        try:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        except OSError as error:
            raise BindlibError(f"Cannot delete {path}: {error.strerror}. Mend that and run again.") from error


def forget(names: list[str]) -> None:
    for name in names:
        (STUDIES / f"{name}.json").unlink(missing_ok=True)


def reached_by(study: Recorded, held: bool = True) -> Iterator[Path]:
    for path in study.reaches + study.holds if held else study.reaches:
        yield from (path, path.with_suffix("") if path.parts[1] == "tables" else path)
        if path.parts[1] == "tables":
            yield from (RESULTS / folder for folder in further_runs(path))
        if path.parts[1] == "runs" and path.is_file():  # a verdict names its runs, and a link its folder
            record = read_record(path)
            yield from (RESULTS / folder for folder in record.get("runs", [record.get("folder")]) if folder)


def _thawed(study: Recorded) -> Study:
    (frozen,) = (path for path in study.reaches if path.parts[1] == "jobs")
    if not frozen.exists():
        remedy = f"Run that study again, or pass `--forget {study.name}`."
        raise BindlibError(f"{frozen} is missing, so it is unknown which runs its study needs. {remedy}")
    return thaw(frozen)


def _reusable(study: Study, specs: dict[Path, RunSpec | None]) -> Iterator[Path]:
    """The folders that a study's unfinished jobs may yet take up, or be writing, though no record names them.

    After a new gate threshold, say, every verdict and link is to be made again, but no replicate is.
    """
    config = study.config
    waiting = [(run.condition, run.design) for run in study.designed if not run.link.exists()]
    judged = {run.condition for run in study.designed if not run.condition.verdict.exists()}
    judged |= {model.localization for model in study.models.values() if not model.localized.exists()}
    for condition in judged:
        clean = clean_design(config.gate, condition.n_groups, condition.t_entity)
        sizes = condition.t_entity, config.localization.contexts
        endings = [design for sweep in condition.sweeps for design in ending_designs(sweep.n_groups, *sizes)]
        waiting += [(condition, design) for design in (clean, *condition.sweeps, *endings)]
    waiting += [(of, replace(design, layer_step=1, fine=False)) for of, design in waiting if design.fine]
    models = {name: replace(model.spec, revision=None) for name, model in study.models.items()}
    wanted = {(of.model.name, of.task.words(design), _settled(design), config.seed) for of, design in waiting}
    for path, spec in specs.items():
        name = path.parts[2]
        if (
            spec
            and spec.essential.model == models.get(name)
            and (name, spec.words, _settled(spec.design), spec.seed) in wanted
        ):
            yield path


def _searched(study: Study) -> Iterator[Path]:
    """An analysis that is to be made again, as after an upgrade, may ask for the runs that its earlier ones did."""
    for table in study.jobs.values():
        if isinstance(table, Table) and table.analysis.uses_model and not table.manifest.exists():
            for earlier in table.manifest.parent.glob(f"{table.analysis.name}-{table.run.label}-*/"):
                if runs := further_runs(earlier):
                    yield from (earlier, *(RESULTS / folder for folder in runs))


def _settled(design: Design) -> Design:
    """Without what only a job can know: the endings and layers that a gate tries, and what seeds a plugin."""
    return replace(design, offsets=(), layers=(), settings="{}")


def _leftovers() -> Iterator[Path]:
    for top in _WRITTEN:
        yield from filter(_is_inside, (RESULTS / top).rglob("*.damaged"))
        for path in filter(_is_inside, (RESULTS / top).rglob(".*.partial")):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _WRITING_SECONDS:
                    yield path


def _is_inside(path: Path) -> bool:
    """The results folder may be a link, but no link within it is followed."""
    return path.resolve() == RESULTS.resolve() / path.relative_to(RESULTS)


def _size(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
