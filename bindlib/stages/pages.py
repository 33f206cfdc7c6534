"""The figures' rules and the report's."""

from importlib import import_module
from pathlib import Path

import polars as pl

from bindlib.errors import BindlibError
from bindlib.report.figure_page import About, write_figure
from bindlib.stages.project import command_for
from bindlib.store.files import read_record, write_record
from bindlib.store.results import Result, Tables, read_tables
from bindlib.store.verdicts import parse_verdict
from bindlib.study.catalogue import AUTHORS, CATEGORY_OF, FIGURES
from bindlib.study.progress import FIGURE_FOLDER, REPORT_FOLDER, Progress, clear_stamps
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
        names = (request.experiment, condition.subject.name, condition.task.name)
        results.append(Result(*names, request.run.design, request.replicates, verdict, failure, tables))
    return results


def draw(study: Study, name: str, stamp: Path) -> None:
    clear_stamps(name)
    function = getattr(import_module(f"bindlib.figures.{FIGURES[name].module}"), name)
    progress = Progress(study)
    if name == AUTHORS:
        fits = pl.concat(table for manifest in study.authors.fits for table in read_tables(manifest)[0].values())
        chart = function(fits, _results(progress.beside(name)), study.config.fit)
    else:
        chart = function(results_for(study, name))
    write_figure(FIGURE_FOLDER, _about(study, name), chart)
    write_record(stamp, {"beside": progress.shown_beside(name)})


def report(study: Study, figures: list[str], stamp: Path) -> None:
    from bindlib.report.site import write_report

    clear_stamps("report")
    current = {name: results_for(study, name) for name in figures}
    grid = current["effects_by_position"]
    if grid and all(result.failure for result in grid):
        lines = [f"{r.model}, {r.task}, t_entity {r.design.t_entity}: {r.failure}" for r in grid]
        remedy = "Try a larger model, another `prompt`, or a smaller n_groups; `bindlib check` compares them."
        raise BindlibError("\n  ".join(["No condition passed, so there are no effects to report.", *lines, remedy]))
    write_report(REPORT_FOLDER, FIGURE_FOLDER, [_about(study, name) for name in FIGURES], current)
    write_record(stamp, {})


def _about(study: Study, name: str) -> About:
    figure, command = FIGURES[name], command_for(study.flags, name)
    return About(name, figure.title, figure.paper, CATEGORY_OF[name], command)
