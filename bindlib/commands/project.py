"""A study's folder: start one, and read its config and the command line as Snakemake would."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bindlib.errors import BindlibError
from bindlib.store.files import write_atomically
from bindlib.study.overlays import CONFIG, DEFAULTS, HOME, flags_of, merge_config, read_overlay

if TYPE_CHECKING:
    from bindlib.study.study import Study


def init(folder: Path) -> dict[Path, bool]:
    """Each of a new study's files, and whether it was written: one that exists is left alone."""
    presets = sorted((HOME / "workflow" / "presets").glob("*.yaml"))
    originals = {folder / CONFIG: DEFAULTS} | {folder / "presets" / preset.name: preset for preset in presets}
    written = {path: not (path.exists() or path.is_symlink()) for path in originals}
    for path in filter(written.get, originals):
        text = originals[path].read_bytes().replace(b"snakemake ", b"bindlib run ")
        write_atomically(path, text.replace(b"workflow/presets/", b"presets/"))
    return written


def overlays(further: Sequence[Path]) -> list[Path]:
    """The files to lay over the defaults. In the checkout ./config.yaml is the defaults, as for `snakemake`."""
    has_own = CONFIG.exists() and not CONFIG.samefile(DEFAULTS)
    return [CONFIG, *further] if has_own else list(further)


def merged_config(further: Sequence[Path] = (), values: Sequence[str] = ()) -> dict[str, Any]:
    """What the Snakefile sees under `bindlib run --configfile FURTHER --config VALUES`."""
    return merge_config(overlays(further), values)


def parse(arguments: Sequence[str]) -> Namespace:
    """Snakemake's own reading of its command line."""
    from snakemake.cli import get_argument_parser

    return get_argument_parser().parse_args(list(arguments))


def study_of(given: Namespace) -> "Study":
    """As the Snakefile reads it under `bindlib run` with these arguments."""
    from bindlib.study.study import read_study

    return read_study(merged_config(given.configfile, given.config or ()), flags_of(_files(given), given.config or ()))


def _files(given: Namespace) -> list[Path]:
    """Snakemake refuses an empty file."""
    files = overlays(given.configfile)
    return (list(filter(read_overlay, files)) or [DEFAULTS]) if files else []


def snakemake_arguments(arguments: Sequence[str]) -> list[str]:
    """Snakemake's command line for that of `bindlib run`."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    given = parse(flags := list(arguments[:end]))
    if not CONFIG.exists() and not given.configfile:
        raise BindlibError("There is no config.yaml here. Go to a study's folder, or start one with `bindlib init`.")
    merged_config(given.configfile, given.config or ())  # Snakemake reads them too, and less plainly
    if files := _files(given):
        flags += ["--configfile", *map(str, files)]  # the last such flag replaces any earlier one
    return [*flags, "--snakefile", str(HOME / "workflow" / "Snakefile"), *arguments[end:]]
