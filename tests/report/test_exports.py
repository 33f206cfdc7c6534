import re
import struct
from xml.etree import ElementTree

import plotly.graph_objects as go
import polars as pl
import pytest

from bindlib.errors import BindlibError
from bindlib.experiments.grid.positions import effects_by_position
from bindlib.figures.chart import Chart, Text, View
from bindlib.figures.stacks import Site, by_position
from bindlib.figures.subplots import arranged
from bindlib.report import images
from bindlib.report.exports import write_export
from bindlib.report.figure_page import write_figure
from tests.report.browser import chromium
from tests.report.study import ABOUTS, grid

PLOT = View({"model": "a/../<b>"}, go.Figure(go.Bar(y=[1, 2])), None, ["a: prompt style completion."])
TEXT = View({"model": "b"}, None, Text(["entity"], [["<b>[red]$x$"]]), [])


def export(folder, chart, suffix, inches=6.5):
    write_figure(folder, ABOUTS["mechanisms"], Chart(chart, pl.DataFrame()) if isinstance(chart, list) else chart)
    write_export(folder, file := folder / f"mechanisms.{suffix}", inches, 8)
    return file


def words_in(image):
    return "".join(ElementTree.parse(image).getroot().itertext())


def test_each_view_becomes_an_image_with_a_safe_name_and_its_notes_stand_beside_it(tmp_path):
    chromium()
    assert "prompt style" not in words_in(export(tmp_path, [PLOT, TEXT], "svg"))
    assert "model a/../<b>\na: prompt style completion." in (tmp_path / "mechanisms.svg.txt").read_text()
    views = sorted((tmp_path / "mechanisms.svg-views").iterdir())
    assert [view.name for view in views] == ["001_model-a-..-b-.svg", "002_model-b.svg"]
    assert "<b>[red]$x$" in words_in(views[1])


def test_an_image_has_the_width_and_the_type_that_were_asked_for_and_the_papers_symbols(tmp_path):
    chromium()
    chart = effects_by_position([grid(5)[1]])
    svg, pdf, png = (export(tmp_path, chart, suffix, 3.25) for suffix in ("svg", "pdf", "png"))
    assert ElementTree.parse(svg).getroot().get("width") == "312"
    sizes = [float(size) * 72 / 96 for size in re.findall(r"font-size: ([\d.]+)px", svg.read_text())]
    assert min(sizes) == pytest.approx(8, abs=0.01)
    assert "last target" in words_in(svg) and not re.search("i_P|t_entity", words_in(svg))
    assert float(re.search(rb"/MediaBox \[0 0 ([\d.]+)", pdf.read_bytes())[1]) == pytest.approx(3.25 * 72, abs=1.5)
    assert struct.unpack(">I", png.read_bytes()[16:20]) == (975,)
    assert not list(tmp_path.glob("*-views"))


def test_a_figure_that_is_taller_than_a_page_comes_in_parts_that_each_have_the_legend(tmp_path):
    chromium()
    titles = [f"panel {letter}" for letter in "ABCDEFG"]
    tall = arranged([by_position(title, Site(grid(5)[1])) for title in titles])
    long = View({"model": "b"}, None, Text(["row"], [[f"r{row}."] for row in range(50)]), [])
    export(tmp_path, [View({"model": "a"}, tall.plot, None, []), long], "svg", 3.3)
    parts = sorted((tmp_path / "mechanisms.svg-views").iterdir())
    assert [part.stem for part in parts] == [
        f"{view}_part-{at}" for view in ("001_model-a", "002_model-b") for at in "12"
    ]
    assert max(int(ElementTree.parse(part).getroot().get("height")) for part in parts) <= 9 * 96
    words = list(map(words_in, parts))
    assert [re.findall(r"panel [A-G]", text) for text in words[:2]] == [titles[:4], titles[4:]]
    assert [(text.count("lexical"), text.count("middle")) for text in words[:2]] == [(1, 4), (1, 3)]
    assert re.findall(r"r(\d+)\.", "".join(words[2:])) == list(map(str, range(50)))
    assert "mechanisms.svg\nPart 1 of 2" in (tmp_path / "mechanisms.svg.txt").read_text()


def test_a_figure_without_a_table_gives_its_numbers(tmp_path):
    chart = effects_by_position([grid(5)[1]])
    first, lines = chart.data.row(0, named=True), export(tmp_path, chart, "md").read_text().splitlines()
    assert lines[0].startswith("model scripted, task boxes, t_entity 2, n 5")
    assert "| {i_p} | {effect} | {value:.3f} [{low:.3f}, {high:.3f}] |".format(**first) in lines


def test_users_words_stay_text_in_latex_and_markdown(tmp_path):
    rows = [["50% & #1_a {x} \\y", "−0.1 [−0.2, 0]"], ["[a](b) | *c* <i>", "ℓ and i_P"]]
    views = [View({}, None, Text(["word", "value"], rows), ["two\nlines"])]
    assert export(tmp_path, views, "tex").read_text().splitlines() == [
        "% two lines",
        r"\begin{tabular}{ll}",
        r"\toprule",
        r"word & value \\",
        r"\midrule",
        r"50\% \& \#1\_a \{x\} {\textbackslash}y & $-$0.1 {[}$-$0.2, 0] \\",
        r"{[}a](b) \textbar{} *c* \ensuremath{<}i\ensuremath{>} & \ensuremath{\ell} and $i_\mathrm{P}$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert r"| [a\](b) \| \*c\* \<i\> | ℓ and i<sub>P</sub> |" in export(tmp_path, views, "md").read_text()


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BindlibError, match="need Chromium"):
        export(tmp_path, [PLOT], "svg")
    monkeypatch.setattr(images, "find_spec", lambda name: None)
    with pytest.raises(BindlibError, match="need kaleido"):
        export(tmp_path, [PLOT], "svg")
