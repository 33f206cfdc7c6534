"""The figures' rules and the report's."""

import re
from pathlib import Path

import polars as pl

from bindlib.errors import BindlibError
from bindlib.report.figure_page import About, write_figure
from bindlib.report.images import SUFFIXES, write_image
from bindlib.store.files import read_record, write_atomically
from bindlib.store.results import Result, Tables, read_tables
from bindlib.store.stamps import checked_copy, stamped
from bindlib.store.verdicts import parse_verdict
from bindlib.study.batches import failure_among
from bindlib.study.catalogue import AUTHORS
from bindlib.study.code import imported
from bindlib.study.overlays import command_for
from bindlib.study.progress import FIGURE_FOLDER, REPORT_FOLDER, Progress, caption_file, image_stamp
from bindlib.study.study import Needs, Study


def results_for(study: Study, figure: str) -> list[Result]:
    return _results(study.needs(figure))


def _results(needs: Needs) -> list[Result]:
    results = []
    for request, analyses in needs:
        condition = request.run.condition
        verdict = parse_verdict(read_record(condition.verdict))
        tables: Tables = {}
        failure = verdict.failure
        for analysis in analyses:
            found, failure = read_tables(analysis.manifest)
            tables |= found
        names = (request.experiment, condition.model.name, condition.task.name)
        results.append(Result(*names, request.run.design, request.replicates, verdict, failure, tables))
    return results


def draw(study: Study, name: str, stamp: Path) -> None:
    function, progress = imported(study.figures[name].plot), Progress(study)
    if missing := [path for path in progress.inputs(name) if not path.exists()]:
        edited = BindlibError(f"{missing[0]} is missing, as after its code was edited during the build. Run it again.")
        raise failure_among(missing) or edited
    shows = progress.shows(name)
    if name == AUTHORS:
        fits = pl.concat(table for manifest in study.authors.fits for table in read_tables(manifest)[0].values())
        chart = function(fits, _results(progress.beside(name)), study.config.fit)
    elif scan := study.scans.get(name):
        chart = function(read_tables(scan.manifest)[0], **read_record(scan.dataset))
    else:
        chart = function(results_for(study, name))
    exported = [pattern for suffix in SUFFIXES for pattern in _images(name + suffix)]  # they show what was there before
    with stamped(FIGURE_FOLDER, stamp, shows, replacing=exported) as folder:
        write_figure(folder, about := _about(study, name), chart)
    # Snakemake reads a caption as a template.
    write_atomically(caption_file(name), "\n\n".join(about.caption).replace("{", "{{ '{' }}").encode())


def export(study: Study, image: Path) -> None:
    progress, name = Progress(study), image.stem
    with (
        checked_copy(FIGURE_FOLDER, [progress.stamps[name]]) as figures,
        stamped(FIGURE_FOLDER, image_stamp(image), progress.made_from([name], "images"), _images(image.name)) as folder,
    ):
        write_image(figures, name, folder / image.name)


def _images(file: str) -> list[str]:
    return [file, f"{file}-views/*{Path(file).suffix}"]


def report(study: Study, figures: list[str], stamp: Path) -> None:
    from bindlib.report.site import write_report

    current = {name: results_for(study, name) for name in figures}
    grid = current["effects_by_position"]
    if grid and all(result.failure for result in grid):
        lines = [f"{r.model}, {r.task}, t_entity {r.design.t_entity}: {r.failure}" for r in grid]
        remedy = "Try a larger model, another `prompt`, or a smaller n_groups; `bindlib check` compares them."
        raise BindlibError("\n  ".join(["No condition passed, so there are no effects to report.", *lines, remedy]))
    progress, pages = Progress(study), ("*.html", "*.csv", "explorer/*.js")
    with (
        checked_copy(FIGURE_FOLDER, [progress.stamps[name] for name in figures]) as drawn,
        stamped(REPORT_FOLDER, stamp, progress.made_from(figures, "site"), replacing=pages) as folder,
    ):
        write_report(folder, drawn, [_about(study, name) for name in study.figures], current)


def _about(study: Study, name: str) -> About:
    figure, command = study.figures[name], command_for(study.flags, name)
    caption = [" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", figure.caption.strip())]
    return About(name, figure.title, figure.paper, figure.category, command, caption)
