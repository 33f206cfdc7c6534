"""Stored results are reused as long as their versions stand, so a result may change only with its version."""

import json

import pytest

from tests.golden import FILE, VERSIONS, agree, fingerprint

pytestmark = pytest.mark.xdist_group("golden")


@pytest.mark.parametrize("part", VERSIONS)
def test_results_do_not_change_under_one_version(part):
    version, expected = json.loads(FILE.read_text())[part]
    assert version == VERSIONS[part], "record the new version with: python -m tests.golden"
    assert agree(fingerprint(part), expected), f"raise the version of the {part}, then: python -m tests.golden"
