from xml.etree import ElementTree

import plotly.graph_objects as go
import polars as pl
import pytest

from bindlib.errors import BindlibError
from bindlib.figures.chart import Chart, Text, View
from bindlib.report import images
from bindlib.report.figure_page import write_figure
from tests.report.browser import chromium
from tests.report.study import ABOUTS

PLOT = View({"model": "a/../<b>"}, go.Figure(go.Bar(y=[1, 2])), None, ["a: prompt style completion."])
TEXT = View({"model": "b"}, None, Text(["entity"], [["<b>[red]$x$"]]), [])


def export(folder, views, name):
    write_figure(folder, ABOUTS["mechanisms"], Chart(views, pl.DataFrame()))
    images.write_image(folder, "mechanisms", folder / name)
    return folder / name


def words_in(image):
    return "".join(ElementTree.parse(image).getroot().itertext())


def test_each_view_becomes_a_labelled_image_with_a_safe_name(tmp_path):
    chromium()
    first = export(tmp_path, [PLOT, TEXT], "figure.svg")
    assert "model a/../<b>" in words_in(first) and "prompt style completion" in words_in(first)
    views = sorted((tmp_path / "figure.svg-views").iterdir())
    assert [view.name for view in views] == ["001_model-a-..-b-.svg", "002_model-b.svg"]
    assert "<b>[red]$x$" in words_in(views[1])


def test_a_single_view_becomes_one_pdf(tmp_path):
    chromium()
    assert export(tmp_path, [PLOT], "figure.pdf").read_bytes().startswith(b"%PDF")
    assert not list(tmp_path.glob("figure.pdf-views/*"))


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    with pytest.raises(BindlibError, match=r"must end in \.svg or \.pdf"):
        export(tmp_path, [PLOT], "figure.png")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BindlibError, match="need Chromium"):
        export(tmp_path, [PLOT], "figure.svg")
    monkeypatch.setattr(images, "find_spec", lambda name: None)
    with pytest.raises(BindlibError, match="need kaleido"):
        export(tmp_path, [PLOT], "figure.svg")
