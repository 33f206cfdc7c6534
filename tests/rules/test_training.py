"""A job that trains is killed, and run again."""

import pytest

from bindlib.experiments.subspaces.search import Search
from bindlib.rules.analyse import analyse
from bindlib.store.results import read_tables
from tests.rules.built import build, study_of


def test_a_killed_search_keeps_its_whole_bases_and_ends_with_the_tables_of_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entry = {"replicates": 4, "contexts": 3, "ranks": [2], "steps": 2}
    study = build(study_of(experiments={"subspaces": [entry], "grid": []}), "subspaces")
    ((_, (table,)),) = study.needs("subspaces")
    learned, searches, most = Search.learned, [], [99]

    def counted(search, *arguments):
        if len(searches) == most[0]:
            raise KeyboardInterrupt
        searches.append(arguments)
        return learned(search, *arguments)

    monkeypatch.setattr(Search, "learned", counted)
    analyse(study, table)
    unbroken, every = read_tables(table.manifest)[0], len(searches)

    table.manifest.unlink()
    most[0] = every + 3
    with pytest.raises(KeyboardInterrupt):
        analyse(study, table)
    _, damaged, _ = sorted(table.manifest.with_suffix("").glob("unfinished-*/*.parquet"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    searches.clear()
    analyse(study, table)
    resumed = read_tables(table.manifest)[0]
    assert len(searches) == every - 2 and not damaged.parent.exists()
    assert resumed.keys() == unbroken.keys() and all(resumed[name].equals(unbroken[name]) for name in resumed)
