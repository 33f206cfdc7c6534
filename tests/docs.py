import re

from tests.studies import ROOT


def examples(page, language):
    """The fenced blocks of one language on a page of the docs."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
