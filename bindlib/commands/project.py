"""A study's folder: start one, read its config as Snakemake would, and run the packaged workflow in it."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from bindlib.errors import BindlibError
from bindlib.store.files import write_atomically
from bindlib.study.overlays import CONFIG, DEFAULTS, HOME, merge_config, read_overlay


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
    return [CONFIG] * has_own + list(further)


def merged_config(further: Sequence[Path] = (), values: Sequence[str] = ()) -> dict[str, Any]:
    """What the Snakefile sees under `bindlib run --configfile FURTHER --config VALUES`."""
    return merge_config(overlays(further), values)


def parse(arguments: Sequence[str]) -> Namespace:
    """Snakemake's own reading of its command line."""
    from snakemake.cli import get_argument_parser

    return get_argument_parser().parse_args(list(arguments))


def snakemake_arguments(arguments: Sequence[str]) -> list[str]:
    """Snakemake's command line for that of `bindlib run`."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    given = parse(flags := list(arguments[:end]))
    if not CONFIG.exists() and not given.configfile:
        raise BindlibError("There is no config.yaml here. Go to a study's folder, or start one with `bindlib init`.")
    merged_config(given.configfile, given.config or ())  # Snakemake reads them too, and less plainly
    if files := overlays(given.configfile):
        # The last such flag replaces any earlier one. Snakemake refuses an empty file.
        flags += ["--configfile", *map(str, list(filter(read_overlay, files)) or [DEFAULTS])]
    return [*flags, "--snakefile", str(HOME / "workflow" / "Snakefile"), *arguments[end:]]


def run(arguments: Sequence[str]) -> tuple[int, list[Path]]:
    """Snakemake's exit status, and the pages that the targets stand for, if it built them."""
    from snakemake.cli import main

    from bindlib.study.progress import FIGURE_FOLDER, REPORT_FOLDER

    given = parse(command := snakemake_arguments(arguments))
    _require_cache()
    folder = Path(given.directory or ".").absolute()
    pages = [
        folder / (REPORT_FOLDER / "index.html" if target in ("all", "everything") else FIGURE_FOLDER / f"{target}.html")
        for target in given.targets or ["all"]
    ]
    try:
        main(command)
    except SystemExit as ended:
        if ended.code:
            return int(ended.code), []
    return 0, [page for page in pages if page.exists() and not given.dryrun]


def _require_cache() -> None:
    """Snakemake keeps a cache in the home folder, which some clusters do not let a job write."""
    from platformdirs import user_cache_path

    cache = user_cache_path("snakemake")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=cache).close()
    except OSError as error:
        remedy = "Set XDG_CACHE_HOME to a folder that you can write, such as one on a scratch disk."
        raise BindlibError(f"Snakemake cannot write its cache, {cache}: {error.strerror}. {remedy}") from None
