"""A user's task with four roles, in German, saved on Windows, with entities that look like code."""

import csv

import bindlib
from tests.report.browser import check_report
from tests.workflow.project import SMALL, Project

TASK = """\
roles:
  wer: [Jürgen, Özlem, Bärbel, Lutz, Maike, Nils]
  was: ["<b>", "{0}", "$(x)", "=1+1", "007", "no"]
  wo: orte.txt
  wann: [montags, dienstags, freitags, sonntags, abends, nachts]
introduction: "Im Bericht steht:"
clause: "{wer} fand {was} in {wo} {wann}"
separator: "; "
end: "."
targets:
  wer: {question: "Wer fand {was} in {wo} {wann}?", stem: "{was} in {wo} fand {wann}"}
  was: {question: "Was fand {wer} in {wo} {wann}?", stem: "{wer} fand in {wo} {wann}"}
  wo: {question: "Wo fand {wer} {was} {wann}?", stem: "{wer} fand {was} {wann} in"}
  wann: {question: "Wann fand {wer} {was} in {wo}?", stem: "{wer} fand {was} in {wo}"}
"""
PLACES = "Köln\r\n\r\nMünchen \r\nBremen\r\nHamburg\r\nDresden\r\nTrier\r\nPassau\r\n"


def test_it_reaches_a_report_in_which_its_words_stay_text(tmp_path):
    (tmp_path / "Funde ä.yaml").write_text(TASK, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "orte.txt").write_bytes(PLACES.encode("utf-8-sig"))
    own = {"study": SMALL["study"] | {"tasks": ["Funde ä.yaml"], "t_entity": [3], "n_groups": 6}}
    own |= {"localization": {"task": "Funde ä.yaml"}, "experiments": {"across_tasks": [], "probes": [{}]}}
    project = Project(tmp_path, SMALL | own)
    project.build()

    prompt = bindlib.load_run(project.results, "grid").prompts.row(0, named=True)
    assert all(f" fand {word} in " in prompt["text"] for word in ("<b>", "{0}", "$(x)", "=1+1", "007", "no"))
    assert len(check_report(project.results / "report")) == 14
    assert not any("fand <b>" in page.read_text() for page in project.results.glob("report/*.html"))
    for table in project.results.glob("report/*.csv"):
        assert not any(cell.startswith("=") for row in csv.reader(table.read_text().splitlines()) for cell in row)
