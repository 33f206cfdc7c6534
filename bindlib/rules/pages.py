"""The figures' rules and the report's."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from bindlib.errors import BindlibError
from bindlib.figures.labels import target_name
from bindlib.figures.settings import with_settings, with_setup
from bindlib.report.exports import files_of, write_export
from bindlib.report.figure_page import About, write_figure
from bindlib.store.files import read_record, write_atomically
from bindlib.store.links import read_link
from bindlib.store.results import Result, Tables, read_tables
from bindlib.store.stamps import checked_copy, stamped
from bindlib.store.verdicts import Verdict, parse_verdict
from bindlib.study.designed import Designed
from bindlib.study.enlarging import config_for
from bindlib.study.failures import failure_among
from bindlib.study.folders import EXPORTS
from bindlib.study.overlays import command_for
from bindlib.study.progress import Progress
from bindlib.study.setups import setup_of
from bindlib.study.study import Needs, Study

_FOR_A_PAPER = [f"{name}.{suffix}" for name in ("summary", "scorecard", "methods") for suffix in ("tex", "md")]


def results_for(study: Study, figure: str) -> list[Result]:
    return results_of(study.needs(figure))


def results_of(needs: Needs) -> list[Result]:
    results = []
    for request, analyses in needs:
        if not isinstance(run := request.run, Designed):
            continue
        condition = run.condition
        verdict = parse_verdict(read_record(condition.verdict))
        tables: Tables = {}
        failure = verdict.failure
        for analysis in analyses:
            found, reason = read_tables(analysis.manifest)
            tables, failure = tables | found, reason or failure
        names = (request.experiment, condition.model.name, condition.task.name)
        setup = setup_of(condition.model, verdict.localized.commit, analyses)
        sized = replace(run.design, settings=request.given), request.replicates
        results.append(Result(*names, *sized, verdict, failure, tables, setup, _offsets(run, verdict)))
    return results


def _offsets(run: Designed, verdict: Verdict) -> tuple[int, ...] | None:
    """Whether a plugin's design patches the verdict's tokens shows only in what it draws."""
    link = read_link(run.link) if run.kind.is_plugin else None
    is_patched = link.patches_offsets if link else run.kind.uses_offsets
    return tuple(verdict.offsets) if is_patched else None


def draw(study: Study, name: str, stamp: Path) -> None:
    function, progress = study.figures[name].plot, Progress(study)
    if missing := [path for path in progress.inputs(name) if not path.exists()]:
        edited = BindlibError(f"{missing[0]} is missing, as after its code was edited during the build. Run it again.")
        raise failure_among(missing) or edited
    shows = progress.shows(name)
    if steps := study.steps[name]:
        chart = function(results_of(progress.beside(name)), [read_tables(step.manifest)[0] for step in steps])
    elif scan := study.scans.get(name):
        tables, failure = read_tables(scan.table.manifest)
        if failure:
            raise BindlibError(f"In `scans.{name}`: {failure}")
        chart = with_setup(function(tables), scan.model.name, setup_of(scan.model, scan.model.subject.fetched.commit))
    else:
        chart = with_settings(function(results := results_for(study, name)), results)
    exported = [pattern for suffix in EXPORTS for pattern in files_of(f"{name}.{suffix}")]  # they are now stale
    with stamped(study.folders.figures, stamp, shows, replacing=exported) as folder:
        write_figure(folder, about := _about(study, name), chart)
    # Snakemake reads a caption as a template.
    write_atomically(study.folders.caption(name), "\n\n".join(about.caption).replace("{", "{{ '{' }}").encode())


def export(study: Study, file: Path) -> None:
    progress, name, folders, settings = Progress(study), file.stem, study.folders, study.config.export
    with (
        checked_copy(folders.figures, [progress.stamps[name]]) as figures,
        stamped(folders.figures, folders.export_stamp(file), progress.exported(name), files_of(file.name)) as folder,
    ):
        write_export(figures, folder / file.name, settings.width_inches, settings.font_points, settings.rows)


def report(study: Study, figures: list[str], stamp: Path) -> None:
    from bindlib.report.site import write_report

    current = {name: results_for(study, name) for name in figures}
    grid = current.get("effects_by_position")
    if grid and all(result.failure for result in grid):
        lines = [f"{r.model}, {r.task}, {target_name(r)}: {r.failure}" for r in grid]
        remedy = "Try a larger model, another `prompt`, or a smaller n_groups; `bindlib check` compares them."
        raise BindlibError("\n  ".join(["No condition passed, so there are no effects to report.", *lines, remedy]))
    progress, pages = Progress(study), ("*.html", "*.csv", "explorer/*.js", *_FOR_A_PAPER)
    with (
        checked_copy(study.folders.figures, [progress.stamps[name] for name in figures]) as drawn,
        stamped(study.folders.report, stamp, progress.made_from(figures, "site"), replacing=pages) as folder,
    ):
        write_report(
            folder, drawn, [_about(study, name) for name in study.figures], current, partial(config_for, study)
        )


def _about(study: Study, name: str) -> About:
    figure, command = study.figures[name], command_for(study.flags, name)
    caption = [" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", figure.caption.strip())]
    experiment = next(iter(study.catalogue.needs[name]), "")
    return About(name, figure.title, figure.paper, figure.category, command, caption, experiment)
