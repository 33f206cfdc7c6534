import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from bindlib.designs import draw_replicate
from bindlib.errors import BindlibError
from bindlib.store import files
from bindlib.store.layout import missing_files, replicate_file
from bindlib.store.parquet import header_of, open_table, read_replicate, write_replicate
from bindlib.store.runs import open_run
from bindlib.store.specs import Design, ModelSpec, Prompting, RunSpec, canonical, digest, parse_run_spec
from tests.datasets import dataset

DESIGN = Design("crossed", 3, 2, shifts=(0, 1))
SPEC = RunSpec(
    ModelSpec("a/b", "a/b"), "abc", "boxes", "words", DESIGN, Prompting("paper", offsets=(-1, -4)), 5, 0, (1, 1)
)


def missing_replicates(folder, replicates):
    return [int(path.stem) for path in missing_files([replicate_file(folder, at) for at in replicates])]


@pytest.fixture(scope="module")
def replicate():
    return draw_replicate(dataset(DESIGN), 0)


@pytest.fixture
def stored(tmp_path, replicate):
    write_replicate(path := replicate_file(tmp_path / "run", 0), replicate, {"spec": canonical(SPEC)})
    return path


def test_a_replicate_comes_back_whole_with_its_spec_and_format_version(stored, replicate):
    file = open_table(stored)
    assert read_replicate(file) == replicate
    assert header_of(file)["format_version"] == 3 and parse_run_spec(header_of(file)["spec"]) == SPEC
    assert len(pl.read_parquet(stored).filter(table="patches")) == len(replicate.patches)


def test_any_altered_byte_or_truncation_is_found_even_after_an_earlier_check(stored):
    whole, rng = stored.read_bytes(), np.random.default_rng(0)
    for at in [0, len(whole) - 1, *rng.integers(len(whole), size=40)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            assert not files.is_whole(stored, damaged)
    assert missing_replicates(stored.parent, [0, 1]) == [1]
    status = stored.stat()
    stored.write_bytes(whole[:100] + bytes([whole[100] ^ 1]) + whole[101:])
    os.utime(stored, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert missing_replicates(stored.parent, [0]) == [0]
    assert stored.with_suffix(".damaged").exists()


def test_a_damaged_file_is_never_read_as_whole(stored):
    stored.write_bytes(stored.read_bytes()[:-50])
    with pytest.raises(BindlibError, match="damaged"):
        open_table(stored)


def test_a_copy_of_another_replicate_is_not_whole(stored):
    shutil.copy(stored, replicate_file(stored.parent, 1))
    assert missing_replicates(stored.parent, [0, 1]) == [1]


def test_replicates_of_two_commits_are_never_mixed(stored, replicate):
    write_replicate(replicate_file(stored.parent, 1), replicate, {"spec": canonical(SPEC) | {"commit": "def"}})
    with pytest.raises(BindlibError, match="another spec or commit"):
        len(open_run(stored.parent, 2).patches)


def test_writers_of_the_same_replicate_leave_one_good_file(stored, replicate):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda writer: write_replicate(stored, replicate, {"writer": writer}), range(12)))
    assert list(stored.parent.iterdir()) == [stored] and read_replicate(open_table(stored)) == replicate


def test_a_full_disk_is_named_and_loses_nothing(stored, replicate, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(BindlibError, match="No space left on device"):
        write_replicate(stored, replicate, {})
    assert list(stored.parent.iterdir()) == [stored] and "spec" in header_of(open_table(stored))


def test_a_file_of_a_later_format_is_refused(tmp_path):
    files.write_record(tmp_path / "new.json", {"format_version": files.FORMAT_VERSION + 1})
    with pytest.raises(BindlibError, match="later bindlib"):
        files.read_record(tmp_path / "new.json")


def test_a_specs_hash_is_fixed_and_leaves_out_where_the_model_lies():
    assert digest(SPEC) == "f505c9eedb29"
    assert digest(ModelSpec("here", "files:1")) == digest(ModelSpec("there", "files:1"))
    assert digest(ModelSpec("here", "files:1")) != digest(ModelSpec("here", "files:1", dtype="bfloat16"))
