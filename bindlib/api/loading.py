"""`load_run`, `load_basis` and `load_edit`: find what is stored among the studies of a results folder."""

from pathlib import Path
from typing import Any

import numpy as np

from bindlib.api.answers import opened
from bindlib.api.arguments import require, whole
from bindlib.api.runs import Run
from bindlib.circuits.interventions import edits_in
from bindlib.designs.edits import Edit
from bindlib.errors import BindlibError
from bindlib.store.files import read_record
from bindlib.store.results import Tables, read_tables
from bindlib.store.runs import open_linked
from bindlib.upgrade.scans import upgraded_tables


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
        return _scan(folder, experiment, *(folder / name for name in next(iter(scans))))
    return _run(folder, _entry(studies, experiment, choice))


def load_basis(
    results: str | Path,
    mechanism: str,
    *,
    rank: int | None = None,
    method: str = "learned",
    study: str | None = None,
    **choice: object,
) -> np.ndarray:
    """[hidden, rank]: a subspace that the target `subspaces` has found, by default at its highest rank.

    `study` and `choice` are as for `load_run`.
    """
    bases = _found(results, "subspaces", study, choice)["bases"]
    for name, value in {"mechanism": mechanism, "method": method}.items():
        if value not in (known := bases[name].unique(maintain_order=True).to_list()):
            raise BindlibError(f"{name} is {value!r}. Choose one of: {', '.join(known)}.")
    basis = np.array(bases.filter(mechanism=mechanism, method=method)["basis"][0].to_list(), np.float32).T
    if rank is not None and whole(rank, "rank", 1) > basis.shape[1]:
        raise BindlibError(f"rank is {rank}, but this basis has only {basis.shape[1]} dimensions.")
    return basis[:, :rank]


def load_edit(results: str | Path, edit: str = "found", *, study: str | None = None, **choice: object) -> list[Edit]:
    """What the target `repair` has "found", or its "predicted" edit, for `intervene`, `record` or `lens`.

    `study` and `choice` are as for `load_run`.
    """
    if edit not in ("found", "predicted"):
        raise BindlibError(f"edit is {edit!r:.80}. Choose 'found' or 'predicted'.")
    if not (edits := edits_in(_found(results, "repair", study, choice)["edits"], edit)):
        raise BindlibError(f"'repair' has no {edit} edit here, since it found no heads or no gain that helps.")
    return edits


def _found(results: str | Path, experiment: str, study: str | None, choice: dict[str, object]) -> Tables:
    """The tables of an experiment that searches."""
    require(results, str | Path, "results", "the path of a results folder")
    entry = _entry(_studies(Path(results), study), experiment, choice)
    if not (manifest := Path(results, entry.get("trained", "none"))).is_file():
        raise BindlibError(f"{experiment!r} has not run for {entry['condition']}. Build its figure first.")
    tables, failure = read_tables(manifest)
    if failure:
        raise BindlibError(f"{experiment!r} did not run for {entry['condition']}: {failure}")
    return tables


def _entry(studies: dict[str, dict[str, Any]], experiment: str, choice: dict[str, object]) -> dict[str, Any]:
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
    return next(iter(chosen.values()))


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


def _scan(results: Path, name: str, manifest: Path, dataset: Path) -> Any:
    if not (manifest.exists() and dataset.exists()):
        raise BindlibError(f"The scan {name!r} has not run. Build it first.")
    tables = read_tables(manifest)[0]
    return opened(tables if "about" in tables else upgraded_tables(results, name, manifest, tables, dataset))


def _run(results: Path, entry: dict[str, Any]) -> Run:
    experiment, condition = entry["experiment"], entry["condition"]
    if not (link := results / entry["link"]).exists():
        raise BindlibError(f"{experiment!r} has not run for {condition}. Build its figure first.")
    if (record := read_record(link))["failure"]:
        raise BindlibError(f"{experiment!r} did not run for {condition}: {record['failure']}")
    stored = open_linked(results, record, entry["replicates"])
    return Run(stored.spec, stored.sources)
