"""What a build leaves on record: the study for its jobs, an index of its runs, and what it reaches."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from bindlib.errors import BindlibError
from bindlib.store.files import read_record, write_record
from bindlib.store.specs import canonical, digest
from bindlib.study.designed import Designed
from bindlib.study.folders import STUDIES
from bindlib.study.jobs import RESULTS, Request, Table
from bindlib.study.study import Asked, Inputs, Study

_INPUTS = TypeAdapter(Inputs)


@cache
def _frozen(study: Study) -> dict[str, Any]:
    asked = {name: list(map(_asked, study.requests[name])) for name in study.catalogue.experiments}
    return _INPUTS.dump_python(replace(study.inputs, asked=asked), mode="json")


def _asked(request: Request) -> Asked:
    run = request.run
    assert isinstance(run, Designed)
    return Asked(run.model.name, run.condition.task.name, canonical(run.design), request.replicates)


def frozen_path(study: Study) -> Path:
    """Jobs read the study from here, so editing the config or a task cannot touch one that is queued."""
    return RESULTS / "jobs" / f"study-{digest(_frozen(study))}.json"


def thaw(path: Path) -> Study:
    return Study(parse_inputs(read_record(path)))


def parse_inputs(frozen: dict[str, Any]) -> Inputs:
    return _INPUTS.validate_python(frozen)


def record_path(study: Study) -> Path:
    """A study is known by its name, or else by its flags."""
    return STUDIES / f"{study.config.name or digest(study.flags)}.json"


def record(study: Study, has_succeeded: bool = False) -> None:
    """What an earlier version of the study reached is held until this one succeeds."""
    write_record(frozen_path(study), _frozen(study))
    requests = [request for name in study.catalogue.experiments for request in study.requests[name]]
    scans = {
        name: [str(path.relative_to(RESULTS)) for path in (scan.table.manifest, scan.table.run.dataset)]
        for name, scan in study.scans.items()
    }
    needs = (need for figure in study.figures for need in study.needs(figure))
    trained = {request: table for request, tables in needs for table in tables if table.analysis.uses_model}
    index = {"flags": study.flags, "runs": [_entry(request, trained) for request in requests], "scans": scans}
    if not study.config.name:
        write_record(RESULTS / "index.json", index)
    reached = {*study.jobs, *(run.link for run in study.shards), frozen_path(study)}
    reached |= {model.pin for model in study.models.values()}
    reached |= {folder for scan in study.scans.values() for folder in scan.folders}
    paths = sorted(str(path.relative_to(RESULTS)) for path in reached if path.suffix in (".json", ""))
    path, held = record_path(study), set()
    with suppress(OSError, BindlibError):  # a damaged record is mended by building again
        earlier = read_record(path)
        index |= {"unpacked": earlier.get("unpacked")}
        # A plugin or experiment that fails has no runs for now, and what a colleague has sent cannot be made again.
        if not has_succeeded or study.catalogue.broken or study.faults or earlier.get("unpacked"):
            held = {*earlier["reaches"], *earlier.get("holds", [])} - set(paths)
    write_record(path, index | {"name": study.config.name, "reaches": paths, "holds": sorted(held)})


def _entry(request: Request, trained: dict[Request, Table]) -> dict[str, Any]:
    run = request.run
    assert isinstance(run, Designed)
    design = run.design
    condition: dict[str, Any] = {
        "model": run.model.name,
        "task": run.condition.task.name,
        "t_entity": design.t_entity,
        "n_groups": design.n_groups,
        "design": design.kind,
        **{
            name: getattr(design, name)
            for name in ("contexts", "pairs", "filler_tokens", "pad_to", "paraphrase", "width")
        },
    }
    if design.own:
        condition |= {name: getattr(design, name) for name in ("shifts", "layers", "offsets")}
    condition |= json.loads(request.given)
    link = str(run.link.relative_to(RESULTS))
    return {
        "experiment": request.experiment,
        "condition": condition,
        "replicates": request.replicates,
        "link": link,
    } | ({"trained": str(trained[request].manifest.relative_to(RESULTS))} if request in trained else {})
