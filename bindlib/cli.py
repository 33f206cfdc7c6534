"""The `bindlib` command. Each subcommand imports its own stage, so that `--help` is quick."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from bindlib import __version__
from bindlib.commands import project, terminal
from bindlib.commands.terminal import say
from bindlib.errors import BindlibError, plain_errors
from bindlib.store.files import only_looking

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class _Verbatim(TyperCommand):
    """A command whose arguments are Snakemake's to read."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        super().parse_args(ctx, ["--help"] if {"--help", "-h"} & set(args) else [])
        ctx.args = args
        return args

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["FILE.zip" if self.name == "pack" else "[TARGET...]", "[--configfile FILE...]", "[FLAG...]"]


def _show_version(asked: bool) -> None:
    if asked:
        say(f"bindlib {__version__}")
        raise typer.Exit


@app.callback()
def main(_: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False) -> None:
    """Measure how a language model retrieves bound entities."""


@app.command()
@plain_errors()
def init(folder: Annotated[Path, Argument(help="Made if it does not exist.")]) -> None:
    """Start a study: write a commented config.yaml and the presets. No file is overwritten."""
    for path, is_new in project.init(folder).items():
        say(f"{'Wrote' if is_new else 'Kept your'} {path}")
    say("In that folder, edit config.yaml, then try `bindlib check MODEL`, `bindlib plan` and `bindlib run`.")


@app.command(cls=_Verbatim)
@plain_errors()
def run(context: typer.Context) -> None:
    """Build the report of the study in this folder.

    A target is `all` (the default), `everything`, `fetch` or a figure's name.
    Each --configfile is laid over ./config.yaml, and that over the defaults.
    --verbose shows Snakemake's own output in place of the progress display.
    Any other flag goes to Snakemake: -n makes a dry run, and
    --workflow-profile slurm submits the jobs with the packaged profile.
    """
    from bindlib.commands import build

    raise typer.Exit(build.run(context.args))


@app.command(cls=_Verbatim)
@plain_errors()
@only_looking()
def plan(context: typer.Context) -> None:
    """Show what is done and what remains, as rows, tokens, arithmetic, disk and minutes.

    It takes the targets, --configfile and --config of `bindlib run`.
    With --decide it prices instead what would decide each undecided claim.
    """
    from bindlib.commands import plan as stage

    given = project.parse([argument for argument in context.args if argument != "--decide"])
    study = project.study_of(given)
    if "--decide" in context.args:
        from bindlib.commands import decide

        terminal.show_offers(offers := decide.offers(study, given.targets), decide.configs(study, offers))
    else:
        terminal.show_plan(stage.plan(study, given.targets), stage.memory(study))


@app.command()
@plain_errors()
@only_looking()
def prune(
    delete: Annotated[bool, Option("--delete", help="Delete what is listed.")] = False,
    forget: Annotated[
        list[str] | None, Option(metavar="STUDY", help="Leave out this recorded study; with --delete, for good.")
    ] = None,
) -> None:
    """List the results that no recorded study reaches."""
    from bindlib.commands import prune as stage

    kept = stage.without(stage.recorded_studies(), forget or [])
    terminal.show_unreached(kept, found := stage.unreached(kept))
    if delete:
        stage.delete(found)
        stage.forget(forget or [])
    if found or forget:
        say("Deleted." if delete else "Nothing was changed. Add --delete for that.")


@app.command(cls=_Verbatim)
@plain_errors()
def pack(context: typer.Context) -> None:
    """Write a study's results to one file: bindlib pack FILE.zip

    It takes the --configfile and --config with which the study was built.
    """
    from bindlib.commands import pack as stage

    given = project.parse(context.args)
    if len(given.targets) != 1 or not given.targets[0].endswith(".zip"):
        raise BindlibError("Name one file that ends in .zip, before any flag: bindlib pack study.zip")
    count = stage.pack(project.study_of(given), file := Path(given.targets[0]))
    say(f"Packed {count:,} files into {file}. To merge it with other results: bindlib unpack {shlex.quote(str(file))}")


@app.command()
@plain_errors()
def unpack(
    file: Annotated[Path, Argument(help="From `bindlib pack`.")],
    name: Annotated[str | None, Option(help="The study's name here.", show_default="its own, or the file's")] = None,
) -> None:
    """Merge a packed study with the results in this folder. No result that is here is replaced."""
    from bindlib.commands import pack as stage

    terminal.show_unpacked(stage.unpack(file, name))


@app.command()
@plain_errors()
def check(
    model: Annotated[str, Argument(help="A hub name, a folder, or a name under `models` in the config.")],
    task: Annotated[str | None, Option(help="A built-in task or a file.", show_default="localization.task")] = None,
    t_entity: Annotated[int | None, Option(help="The target, counted from 1.", show_default="the last")] = None,
    n_groups: Annotated[int | None, Option(help="n.", show_default="study.n_groups")] = None,
    revision: Annotated[str | None, Option(help="A branch, tag or commit on the hub.")] = None,
    dtype: Annotated[str | None, Option(help="float32, bfloat16 or float16.")] = None,
    engine: Annotated[str | None, Option(help="fast or reference.")] = None,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")] = False,
    configfile: Annotated[list[Path] | None, Option(help="Laid over ./config.yaml; may be repeated.")] = None,
) -> None:
    """Tell in about a minute whether a study of a model is worth starting."""
    from bindlib.commands import check as stage
    from bindlib.study.config import validate

    given = {"revision": revision, "dtype": dtype, "engine": engine, "trust_remote_code": trust_remote_code}
    changes = {key: value for key, value in given.items() if value}
    config = validate(project.merged_config(configfile or ()))
    terminal.show_check(stage.check(config, model, task, t_entity, n_groups, **changes))
