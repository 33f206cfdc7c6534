"""The analysis rules: one analysis of one run's first so many replicates."""

from importlib import import_module

from bindlib.store.files import read_record
from bindlib.store.results import write_tables
from bindlib.store.runs import open_run
from bindlib.study.jobs import RESULTS, Table


def analyse(table: Table) -> None:
    link, tables = read_record(table.run.link), {}
    if not link["failure"]:
        run = open_run(RESULTS / link["folder"], table.replicates)
        tables = import_module(f"bindlib.analysis.{table.analysis}").tabulate(run, *table.settings)
    write_tables(table.manifest, tables, link["failure"], link["folder"])
