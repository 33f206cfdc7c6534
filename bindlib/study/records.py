"""What a build leaves on record: the study for its jobs, an index of its runs, and what it reaches."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from bindlib.errors import BindlibError
from bindlib.store.files import read_record, write_record
from bindlib.store.specs import digest
from bindlib.study.jobs import RESULTS, Request
from bindlib.study.study import Inputs, Study

STUDIES = RESULTS / "studies"
_INPUTS = TypeAdapter(Inputs)


@cache
def _frozen(study: Study) -> dict[str, Any]:
    return _INPUTS.dump_python(study.inputs, mode="json")


def frozen_path(study: Study) -> Path:
    """Jobs read the study from here, so editing the config or a task cannot touch one that is queued."""
    return RESULTS / "jobs" / f"study-{digest(_frozen(study))}.json"


def thaw(path: Path) -> Study:
    return Study(_INPUTS.validate_python(read_record(path)))


def record(study: Study, has_succeeded: bool = False) -> None:
    """A study is known by its flags. What an earlier one of the same flags reached is held until this one succeeds."""
    write_record(frozen_path(study), _frozen(study))
    requests = [request for requests in study.requests.values() for request in requests]
    scans = {
        name: [str(path.relative_to(RESULTS)) for path in (s.manifest, s.dataset)] for name, s in study.scans.items()
    }
    write_record(RESULTS / "index.json", {"flags": study.flags, "runs": list(map(_entry, requests)), "scans": scans})
    reached = {*study.jobs, *(request.run.link for request in requests), frozen_path(study)}
    reached |= {model.pin for model in study.models.values()}
    reached |= {scan.folder for scan in study.scans.values()}
    paths = sorted(str(path.relative_to(RESULTS)) for path in reached if path.suffix in (".json", ""))
    path, held = STUDIES / f"{digest(study.flags)}.json", set()
    if (not has_succeeded or study.catalogue.broken or study.faults) and path.exists():  # these have no runs for now
        with suppress(BindlibError):  # a damaged record is mended by building again
            earlier = read_record(path)
            held = {*earlier["reaches"], *earlier.get("holds", [])} - set(paths)
    write_record(path, {"flags": study.flags, "reaches": paths, "holds": sorted(held)})


def _entry(request: Request) -> dict[str, Any]:
    run, design = request.run, request.run.design
    condition: dict[str, Any] = {
        "model": run.condition.model.name,
        "task": run.condition.task.name,
        "t_entity": design.t_entity,
        "n_groups": design.n_groups,
        "design": design.kind,
        **{
            name: getattr(design, name)
            for name in ("contexts", "pairs", "filler_tokens", "pad_to", "paraphrase", "width")
        },
    }
    if design.score_counterfactuals:
        condition |= {name: getattr(design, name) for name in ("shifts", "layers", "offsets")}
    condition |= json.loads(design.settings)
    link = str(run.link.relative_to(RESULTS))
    return {
        "experiment": request.experiment,
        "condition": condition,
        "replicates": request.replicates,
        "link": link,
    }
