"""Where a run's replicates lie, and which of them are still missing."""

from collections.abc import Iterable
from pathlib import Path

from bindlib.store.files import whole_files
from bindlib.store.specs import Design, RunSpec, digest


def label(design: Design) -> str:
    return f"{design.kind}-t{design.t_entity}-n{design.n_groups}"


def run_folder(model: str, spec: RunSpec) -> Path:
    """Relative to the results folder."""
    return Path("runs", model, spec.task, f"{label(spec.design)}-{digest(spec)}")


def replicate_file(folder: Path, replicate: int) -> Path:
    return folder / f"{replicate:04d}.parquet"


def missing_replicates(folder: Path, wanted: Iterable[int]) -> list[int]:
    names = {replicate_file(folder, replicate).name: replicate for replicate in wanted}
    whole = whole_files(folder, names)
    return [replicate for name, replicate in names.items() if name not in whole]
