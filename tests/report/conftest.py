import pytest

from tests.report.browser import browser_page


@pytest.fixture
def page():
    with browser_page() as opened:
        yield opened
