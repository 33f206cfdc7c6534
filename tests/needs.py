import os

import pytest


def require(present, reason):
    """Skip without it, but never in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
