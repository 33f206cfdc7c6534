"""A study's folder: start one, read its config as Snakemake would, and run the packaged workflow in it."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from bindlib.errors import BindlibError
from bindlib.store.files import write_atomically
from bindlib.study.code import PACKAGE

# What holds workflow/, scripts/ and the default config: a folder of the wheel, or the checkout.
HOME = (PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent).resolve()
CONFIG = Path("config.yaml")


def init(folder: Path) -> dict[Path, bool]:
    """Each of a new study's files, and whether it was written: one that exists is left alone."""
    presets = sorted((HOME / "workflow" / "presets").glob("*.yaml"))
    originals = {folder / CONFIG: HOME / CONFIG} | {folder / "presets" / preset.name: preset for preset in presets}
    written = {path: not (path.exists() or path.is_symlink()) for path in originals}
    for path in filter(written.get, originals):
        text = originals[path].read_bytes().replace(b"snakemake ", b"bindlib run ")
        write_atomically(path, text.replace(b"workflow/presets/", b"presets/"))
    return written


def overlays(further: Sequence[Path]) -> list[Path]:
    """The files to lay over the defaults. In the checkout ./config.yaml is the defaults, as for `snakemake`."""
    has_own = CONFIG.exists() and not CONFIG.samefile(HOME / CONFIG)
    return [CONFIG] * has_own + list(further)


def merged_config(further: Sequence[Path] = (), values: Sequence[str] = ()) -> dict[str, Any]:
    """What the Snakefile sees under `bindlib run --configfile FURTHER --config VALUES`."""
    from snakemake.cli import parse_config
    from snakemake.utils import update_config

    config: dict[str, Any] = {}
    for path in (HOME / CONFIG, *overlays(further)):
        update_config(config, _read_config(path))
    try:
        update_config(config, parse_config(values))
    except ValueError as error:
        raise BindlibError(f"--config is {shlex.join(values)}. {error}") from None
    return config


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
    merged_config(given.configfile)  # for a plain error
    if files := overlays(given.configfile):
        flags += ["--configfile", *map(str, files)]  # the last such flag replaces any earlier one
    return [*flags, "--snakefile", str(HOME / "workflow" / "Snakefile"), *arguments[end:]]


def run(arguments: Sequence[str]) -> tuple[int, list[Path]]:
    """Snakemake's exit status, and the pages that the targets stand for, if it built them."""
    from snakemake.cli import main

    from bindlib.study.progress import FIGURE_FOLDER, REPORT_FOLDER

    given = parse(command := snakemake_arguments(arguments))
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


def command_for(flags: Sequence[str], *targets: str) -> str:
    """The command that builds some targets of the study with these flags, from the current folder."""
    if Path.cwd() == HOME:
        return shlex.join(["snakemake", *targets, *flags])
    if list(flags[:2]) == ["--configfile", str(CONFIG)]:  # `bindlib run` adds that file itself
        rest = list(flags[2:])
        flags = ["--configfile", *rest] if rest and rest[0] != "--config" else rest
    return shlex.join(["bindlib", "run", *targets, *flags])


def _read_config(path: Path) -> dict[str, Any]:
    from snakemake.common.configfile import load_configfile
    from snakemake.exceptions import WorkflowError

    if not path.is_file():
        raise BindlibError(f"The config file {path} does not exist. Correct it; targets go before --configfile.")
    try:
        return load_configfile(str(path))
    except (WorkflowError, yaml.YAMLError) as error:
        cause = " ".join(str(error.__cause__ or error.__context__ or error).split())
        raise BindlibError(f"The config file {path} is not a YAML mapping ({cause}). Correct it.") from None
