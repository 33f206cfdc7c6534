"""`authors_data` on files in the authors' format that hold a planted mixture, from a folder and a local server."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

from bindlib.analysis.mixture_scores import VARIANTS
from bindlib.errors import BindlibError
from bindlib.experiments.authors_data import files
from bindlib.experiments.authors_data import fits as authors
from bindlib.rules.analyse import take_step
from bindlib.store.results import read_tables
from bindlib.store.specs import FitSettings
from tests.planted import Planted, as_published
from tests.studies import study
from tests.workflow.project import SMALL, Project

pytestmark = pytest.mark.xdist_group("authors")
NAME = "probs_n5_t0.json"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "their data").mkdir()
    for n, t in [(4, 0), (5, 0), (5, 2)]:
        (folder / f"probs_n{n}_t{t}.json").write_text(as_published(Planted(n).grid()))
    return folder


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_error(self.server.status) if self.server.status else super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.url, server.asked, server.status = f"http://127.0.0.1:{server.server_port}/", [], None
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def cells_of(source):
    return study({"authors_data": str(source)}).steps["authors_data"][0].after[0]


def fetched(source):
    take_step(cells := cells_of(source))
    return {name: table["probability"].to_list() for name, table in read_tables(cells.manifest)[0].items()}


def test_the_figure_needs_no_model_and_takes_the_studys_own_once_they_are_built(server, tmp_path):
    project = Project(tmp_path, SMALL | {"authors_data": server.url, "fit": {"max_epochs": 400}})
    assert project.build("authors_data") == {"_step": 1, "_heavy_step": 3, "authors_data": 1}
    numbers, page = project.numbers("authors_data"), project.results / "figures/authors_data.json"
    assert numbers.columns == ["n", "t_entity", "variant", "metric", "value", "paper"]
    full = numbers.filter(variant="full", metric="jss")
    assert full.select("n", "t_entity").rows() == [(4, 1), (5, 1), (5, 3)] and full["value"].min() > 0.999
    weights = dict(numbers.filter(variant="full", n=5, t_entity=1).select("metric", "value").rows())
    assert (weights["w_lex"], weights["w_ref"], weights["sigma_first"]) == pytest.approx((2.25, 1, 0.7), abs=0.1)
    assert "tiny" not in page.read_text()

    downloads, both = len(server.asked), ("mixture_weights", "authors_data")
    assert project.build(*both)["authors_data"] == 1
    assert "tiny, boxes, t_entity 2" in page.read_text() and not project.build("authors_data")
    assert project.build("authors_data", "-n", fit={"positional": "bump"}) == {"_heavy_step": 3, "authors_data": 1}
    assert len(server.asked) == downloads


def test_everything_takes_the_authors_data_only_if_the_config_names_them(folder):
    assert "authors_data" not in study().figures_of("everything")
    assert "authors_data" in study({"authors_data": str(folder)}).figures_of("everything")


def test_a_server_and_a_folder_give_the_same_cells_whatever_the_files_bom_and_line_ends(server, folder):
    served = fetched(server.url)
    assert served["probs_n5_t0"] == Planted(5).grid().ravel().tolist()
    (folder / NAME).write_text((folder / NAME).read_text(), "utf-8-sig", newline="\r\n")
    assert fetched(folder) == served


def test_results_follow_the_files_and_not_their_folder(folder, tmp_path):
    def key(source):
        return cells_of(source).manifest

    before, planned = key(folder), cells_of(folder)
    assert key(shutil.copytree(folder, tmp_path / "moved")) == before
    (folder / NAME).write_text(as_published(Planted(5, "bump").grid()))
    assert key(folder) != before
    with pytest.raises(BindlibError, match="changed since the build began"):
        take_step(planned)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<html>Sign in</html>", "Expecting value"),
        (as_published(Planted(5).grid())[:900], "is not JSON"),
        (as_published(Planted(4).grid()), r"lacks 'iP=1\|iL=1\|iR=5'"),
        (as_published(np.log(Planted(5).grid())), r"iP=1\|iL=1\|iR=1 is not a distribution"),
        (as_published(Planted(5).grid() * np.nan), "is not a distribution"),
        ("[]", "is not JSON"),
    ],
    ids=["a page", "cut short", "another n", "logits", "NaN", "a list"],
)
def test_a_file_that_is_not_the_authors_is_refused_by_name(server, folder, content, cause):
    (folder / NAME).write_text(content)
    for source in (folder, server.url):
        with pytest.raises(BindlibError, match=cause) as error:
            fetched(source)
        assert NAME in str(error.value)


def test_a_file_beyond_the_limit_is_refused(server, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(BindlibError, match="more than 1,000 bytes"):
        fetched(server.url)


@pytest.mark.parametrize(("status", "message"), [(404, "none of the authors' files"), (503, "Cannot download.*503")])
def test_a_server_without_the_files_or_in_trouble_stores_nothing(server, tmp_path, status, message):
    server.status = status
    with pytest.raises(BindlibError, match=message):
        fetched(server.url)
    assert not (tmp_path / "results/steps").exists()


def test_a_wrong_folder_stops_only_this_figure_and_before_any_job(folder):
    planned = study({"authors_data": "nowhere"})
    planned.require_runnable("mixture_scores")
    with pytest.raises(BindlibError, match="`authors_data` is nowhere"):
        planned.require_runnable("authors_data")


def test_the_papers_values_stand_beside_its_own_n_alone():
    table = authors.tabulate([Planted(n).grid() for n in (4, 20)], 3, FitSettings(max_epochs=1), 0)
    printed = table.drop_nulls("paper").filter(metric="jss")
    assert set(printed["n"]) == {20} and printed["variant"].to_list() == list(VARIANTS)
    assert printed.filter(variant="no_lexical")["paper"].item() == 0.75
    assert table.filter(pl.col("value").is_null())["variant"].unique().to_list() == ["oracle"]


def test_a_planted_further_term_is_found_on_held_out_cells():
    logits = np.log(Planted(6).grid())
    logits[..., 0] += 1.5
    table = authors.tabulate([softmax(logits, axis=-1)], 1, FitSettings(max_epochs=200), 0)
    gain = table.filter(metric="gain").row(0, named=True)
    assert gain["variant"] == "first_group" and gain["value"] > 0.005
