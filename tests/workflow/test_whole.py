"""Whole builds on the tiny random model."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import bindlib
from bindlib.report.images import BROWSERS
from tests.docs import examples
from tests.planted import Planted, as_published
from tests.report.browser import check_report
from tests.studies import FIGURES
from tests.workflow.project import Project

pytestmark = pytest.mark.xdist_group("whole")


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("everything"), {"authors_data": "."})
    (project.folder / "probs_n4_t2.json").write_text(as_published(Planted(4).grid()))
    project.build("everything")
    return project


@pytest.mark.parametrize("figure", [name for name in FIGURES if name != "authors_data"])
def test_every_figure_has_data(everything, figure):
    numbers = everything.numbers(figure)
    assert len(numbers) and set(numbers["model"]) == {"tiny"}
    assert "value" not in numbers.columns or numbers["value"].is_not_null().any()


def test_a_second_build_does_nothing(everything):
    assert not everything.build("everything") and not everything.build()


def test_every_page_works_in_a_browser(everything):
    assert len(check_report(everything.results / "report")) == len(FIGURES) + 2


def test_a_run_is_chosen_among_several_by_its_condition(everything):
    assert len(bindlib.load_run(everything.results, "group_count", n_groups=3).patches) == 6 * 27
    with pytest.raises(bindlib.BindlibError, match="2 runs of 'grid'"):
        bindlib.load_run(everything.results, "grid")


def test_the_docs_query_of_the_stored_logits_gives_the_plotted_shares(everything, monkeypatch):
    monkeypatch.chdir(everything.folder)
    printed = []
    exec(examples("results.md", "python")[0], {"print": printed.append})
    plotted = everything.numbers("effects_by_position").filter(t_entity=2, effect="positional").sort("i_p")
    assert printed[0]["share"].to_list() == pytest.approx(plotted["value"].to_list())


def test_a_stored_basis_is_orthonormal_and_nested(everything):
    basis, first = (bindlib.load_basis(everything.results, "lexical", rank=rank) for rank in (None, 1))
    assert basis.T @ basis == pytest.approx(np.eye(4), abs=1e-5) and (first == basis[:, :1]).all()
    with pytest.raises(bindlib.BindlibError, match="only 4 dimensions"):
        bindlib.load_basis(everything.results, "lexical", rank=5)


def test_a_figure_exports_as_svg_and_pdf(everything):
    everything.build("results/figures/layer_sweep.svg", "results/figures/layer_sweep.pdf")
    assert "positional" in (everything.results / "figures/layer_sweep.svg").read_text()
    assert (everything.results / "figures/layer_sweep.pdf").read_bytes().startswith(b"%PDF")


def test_a_missing_chromium_holds_up_no_table(everything, tmp_path, monkeypatch):
    for program in {path.name for folder in os.get_exec_path() for path in Path(folder).glob("*")} - set(BROWSERS):
        if found := shutil.which(program):
            (tmp_path / program).symlink_to(found)
    monkeypatch.setenv("PATH", str(tmp_path))
    images = [f"results/figures/agreement.{suffix}" for suffix in ("svg", "pdf", "png")]
    assert "need Chromium" in everything.run(*images, "results/figures/agreement.tex", "--cores", "1", succeeds=False)
    assert "tabular" in (everything.results / "figures/agreement.tex").read_text()


def test_the_report_leaves_out_a_figure_that_has_gone_stale(everything):
    assert everything.build(experiments={"group_count": [{"n_groups": [4]}]}) == {"all": 1}
    pages = {path.stem for path in everything.results.glob("report/*.html")}
    assert "group_count" not in pages and "agreement" in pages
