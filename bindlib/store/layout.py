"""Where a run's replicates lie, and which of them are still missing."""

from collections.abc import Sequence
from pathlib import Path

from bindlib.store.files import whole_files
from bindlib.store.schemas import Replicate, digest_of_draw
from bindlib.store.specs import Design, RunSpec, digest


def label(design: Design) -> str:
    return f"{design.kind}-t{design.t_entity}-n{design.n_groups}"


def run_folder(model: str, spec: RunSpec) -> Path:
    """Relative to the results folder."""
    return Path("runs", model, spec.task, f"{label(spec.design)}-{digest(spec)}")


def replicate_file(folder: Path, replicate: int) -> Path:
    return folder / f"{replicate:04d}.parquet"


def drawn_file(folder: Path, replicate: int, drawn: Replicate) -> Path:
    """The file of a plugin's replicate is named by what was drawn."""
    return folder / f"{replicate:04d}-{digest_of_draw(drawn)}.parquet"


def missing_files(paths: Sequence[Path]) -> list[Path]:
    """Those files of one folder that are absent or damaged."""
    whole = whole_files(paths[0].parent, [path.name for path in paths]) if paths else set()
    return [path for path in paths if path.name not in whole]
