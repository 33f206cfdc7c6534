"""`bindlib run`: run the packaged workflow, show its progress, and end with what it found."""

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import chdir
from os import getpid
from pathlib import Path
from tempfile import TemporaryFile

from platformdirs import user_cache_path
from snakemake import cli as snakemake

from bindlib.commands.display import Display
from bindlib.commands.jobs import logger_flag
from bindlib.commands.outcome import outcome
from bindlib.commands.plan import patching_left
from bindlib.commands.project import merged_config, parse, snakemake_arguments
from bindlib.commands.terminal import say
from bindlib.errors import BindlibError
from bindlib.store.files import write_atomically
from bindlib.study.study import read_study

# The flags with which Snakemake builds nothing, or is asked for its own words.
NOT_A_BUILD = (
    "dryrun", "touch", "dag", "rulegraph", "filegraph", "d3dag", "summary", "detailed_summary", "lint", "report",
    "archive", "list_rules", "list_target_rules", "list_changes", "list_input_changes", "list_params_changes",
    "list_untracked", "list_conda_envs", "conda_create_envs_only", "conda_cleanup_envs", "delete_all_output",
    "delete_temp_output", "cleanup_metadata", "unlock", "containerize", "export_cwl", "print_compilation",
)  # fmt: skip
WORDY = ("verbose", "printshellcmds", "debug_dag", "debug", "quiet", "logger")


def run(arguments: Sequence[str]) -> int:
    """Snakemake's exit status."""
    command, own = snakemake_arguments(arguments), parse(arguments)
    _require_cache()
    if any(getattr(own, flag) for flag in NOT_A_BUILD):
        return _snakemake(command)
    config, folder = merged_config(own.configfile, own.config or ()), Path(own.directory or ".").absolute()
    log = folder / "results" / "logs" / "builds" / f"{time.strftime('%Y-%m-%dT%H%M%S')}-{getpid()}.log"
    write_atomically(log, b"")
    with chdir(folder):
        study, targets = read_study(config), own.targets or ["all"]
    figures = study.figures_for(targets)
    if any(getattr(own, flag) for flag in WORDY):
        log.unlink()
        if "--verbose" in command:
            command.remove("--verbose")  # given twice, it is Snakemake's own
        status = _snakemake(command)
    else:
        with (display := Display(log, lambda: patching_left(study, figures))).showing():
            status = _snakemake([logger_flag(display.jobs), *command])
        with chdir(folder):
            _close(display, status)
    if not status:
        pages = [folder / (target if "/" in target else study.folders.page(target)) for target in targets]
        with chdir(folder):
            for line in (*outcome(study, figures), *filter(Path.is_file, pages)):
                say(line)
    return status


def _snakemake(command: list[str]) -> int:
    """Snakemake takes Ctrl-C for a failure of its running jobs, so it is noted here and raised again."""
    pressed = []

    def interrupt(*_: object) -> None:
        pressed.append(True)
        raise KeyboardInterrupt

    earlier, status = signal.getsignal(signal.SIGINT), 0
    if earlier is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    try:
        snakemake.main(command)
    except SystemExit as ended:
        status = int(ended.code or 0)
    finally:
        signal.signal(signal.SIGINT, earlier)
    if pressed:
        raise KeyboardInterrupt
    return status


def _close(display: Display, status: int) -> None:
    total = display.jobs.total
    if status:
        print(*display.causes(), sep="\n", file=sys.stderr)
        if total:
            print(f"Snakemake's whole output is in {display.log}. Finished work is kept.", file=sys.stderr)
    elif total:
        say("Done: 1 job." if total == 1 else f"Done: {total} jobs.")
    else:
        say("Nothing to be done.")


def _require_cache() -> None:
    """Snakemake keeps a cache in the home folder, which some clusters do not let a job write."""
    cache = user_cache_path("snakemake")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=cache).close()
    except OSError as error:
        remedy = "Set XDG_CACHE_HOME to a folder that you can write, such as one on a scratch disk."
        raise BindlibError(f"Snakemake cannot write its cache, {cache}: {error.strerror}. {remedy}") from None
