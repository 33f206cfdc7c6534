"""Stored results are reused as long as their versions stand, so a result may change only with its version."""

import json

import polars as pl
import pytest

from bindlib.analysis import effects
from tests.golden import FILE, TABLES, VERSIONS, agree, fingerprint, projections, run

pytestmark = pytest.mark.xdist_group("golden")


@pytest.mark.parametrize("part", VERSIONS)
def test_results_do_not_change_under_one_version(part):
    version, expected = json.loads(FILE.read_text())[part]
    assert version == VERSIONS[part], "record the new version with: python -m tests.golden"
    assert agree(fingerprint(part), expected), f"raise the version of the {part}, then: python -m tests.golden"


@pytest.mark.parametrize("part", TABLES)
def test_tables_do_not_change_unnoticed(part):
    assert agree(fingerprint(part), json.loads(FILE.read_text())[part]), "if that is meant: python -m tests.golden"


def test_a_fingerprint_tells_lexical_from_reflexive():
    tables = [table for table in effects.tabulate(run("crossed")).values() if "effect" in table.columns and len(table)]
    swap = pl.col("effect").cast(pl.String).replace({"lexical": "reflexive", "reflexive": "lexical"})
    assert tables
    for table in tables:
        assert not agree(list(projections(table)), list(projections(table.with_columns(swap))))
