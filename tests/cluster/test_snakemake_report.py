import json
from zipfile import ZipFile

from tests.report.browser import check_report
from tests.studies import FIGURES
from tests.workflow.project import Project

FIGURE = "effects_by_position"


def test_snakemakes_report_packs_the_figures_that_were_built_and_they_draw(tmp_path):
    Project(tmp_path).run(FIGURE)
    Project(tmp_path).run("--report", "report.zip")
    with ZipFile(tmp_path / "report.zip") as archive:
        archive.extractall(tmp_path)

    (item,) = (tmp_path / "report/data/raw").iterdir()
    assert check_report(item) == [FIGURE]
    index = (tmp_path / "report/report.html").read_text(encoding="utf-8")
    caption = FIGURES[FIGURE].caption.strip()
    assert json.dumps(caption[:30]).strip('"') in index
    assert json.dumps(FIGURES[FIGURE].category) in index
