"""`load_run`: find a stored run or scan among the studies of a results folder."""

from pathlib import Path
from typing import Any

from bindlib.api.arguments import require
from bindlib.api.runs import Run
from bindlib.api.scans import ScanResult
from bindlib.errors import BindlibError
from bindlib.store.files import read_record
from bindlib.store.results import read_tables
from bindlib.store.runs import open_run


def load_run(results: str | Path, experiment: str = "grid", *, study: str | None = None, **choice: object) -> Any:
    """A run or a scan, of any named study in a results folder or of the last one built without a name.

    If several match, choose by `study` ("" is the one without a name), `model`, `task`, `t_entity`, `n_groups`,
    `design` or `filler_tokens`.
    """
    require(results, str | Path, "results", "the path of a results folder")
    studies = _studies(folder := Path(results), study)
    scans = {tuple(files): name for name, index in studies.items() if (files := index["scans"].get(experiment))}
    if len(scans) > 1:
        raise BindlibError(f"The studies {list(scans.values())} have a scan {experiment!r}. Choose one with `study`.")
    if scans:
        return _scan(experiment, *(folder / name for name in next(iter(scans))))
    entries = [
        (name, run) for name, index in studies.items() for run in index["runs"] if run["experiment"] == experiment
    ]
    if not entries:
        known = {name for index in studies.values() for name in index["scans"]}
        known |= {run["experiment"] for index in studies.values() for run in index["runs"]}
        raise BindlibError(f"There is no experiment {experiment!r} here. Choose one of: {', '.join(sorted(known))}.")
    chosen = {(run["link"], run["replicates"]): run for _, run in entries if choice.items() <= run["condition"].items()}
    if len(chosen) != 1:
        options = "".join(
            f"\n  {({'study': name} if len(studies) > 1 else {}) | run['condition']}" for name, run in entries
        )
        raise BindlibError(f"{len(chosen)} runs of {experiment!r} match {choice}. Choose one of:{options}")
    return _run(folder, *chosen.values())


def _studies(results: Path, wanted: str | None) -> dict[str, dict[str, Any]]:
    """Each one's index, by its name."""
    records = [read_record(path) for path in sorted(results.glob("studies/*.json"))]
    studies = {record["name"]: record for record in records if record.get("name")}
    if (unnamed := results / "index.json").exists():
        studies[""] = {"scans": {}} | read_record(unnamed)
    if not studies:
        raise BindlibError(f"{results} holds no study. Run the workflow first, or name its results folder.")
    if wanted is not None and wanted not in studies:
        raise BindlibError(f"{results} has no study named {wanted!r}. Choose one of: {sorted(studies)}.")
    return studies if wanted is None else {wanted: studies[wanted]}


def _scan(name: str, manifest: Path, dataset: Path) -> ScanResult:
    if not (manifest.exists() and dataset.exists()):
        raise BindlibError(f"The scan {name!r} has not run. Build it first.")
    described = read_record(dataset)
    return ScanResult(read_tables(manifest)[0], described["tokens"], described["about"])


def _run(results: Path, entry: dict[str, Any]) -> Run:
    experiment, condition = entry["experiment"], entry["condition"]
    if not (link := results / entry["link"]).exists():
        raise BindlibError(f"{experiment!r} has not run for {condition}. Build its figure first.")
    if (record := read_record(link))["failure"]:
        raise BindlibError(f"{experiment!r} did not run for {condition}: {record['failure']}")
    stored = open_run(results / record["folder"], entry["replicates"])
    return Run(stored.spec, stored.sources)
