import json
from zipfile import ZipFile

from bindlib.study.catalogue import CATEGORY_OF
from bindlib.study.code import PACKAGE
from tests.cluster.tiny import snakemake, write_study
from tests.report.browser import check_report

FIGURE = "effects_by_position"


def test_snakemakes_report_packs_the_figures_that_were_built_and_they_draw(tmp_path):
    write_study(tmp_path)
    for arguments in ([FIGURE], ["--report", "report.zip"]):
        status, printed = snakemake(tmp_path, *arguments)
        assert status == 0, printed
    with ZipFile(tmp_path / "report.zip") as archive:
        archive.extractall(tmp_path)

    (item,) = (tmp_path / "report/data/raw").iterdir()
    assert check_report(item) == [FIGURE]
    index = (tmp_path / "report/report.html").read_text(encoding="utf-8")
    caption = (PACKAGE / "figures/captions" / f"{FIGURE}.rst").read_text(encoding="utf-8")
    assert json.dumps(caption[:30]).strip('"') in index
    assert json.dumps(CATEGORY_OF[FIGURE]) in index
