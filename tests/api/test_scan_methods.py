"""A scan's ablations, metrics, paths and attribution, against stock passes."""

import numpy as np
import polars as pl
import pytest

import bindlib
from bindlib import BindlibError, Site
from bindlib.circuits.plots import maps
from tests.api.pairs import (
    ANSWERS,
    LONG,
    MANY,
    SHORT,
    edit_of,
    examined,
    mean_of,
    places,
    states,
    tokens,
    written,
)
from tests.api.test_scan import ids, loaded
from tests.engine import stock

pytestmark = pytest.mark.filterwarnings("ignore:The counterfactual raises", "ignore:The candidates", "ignore:An estim")


@pytest.mark.parametrize("site", [*stock.SITES, "module:mlp"])
@pytest.mark.parametrize("source", ["counterfactual", "mean", "zero"])
def test_a_scan_of_any_site_from_any_source_at_marks_equals_stock_passes(site, source):
    pairs = SHORT + LONG
    found = bindlib.scan(loaded(), pairs, site, ["thing", -1], [1, 2], source=source)
    assert found.summary()["position"].unique().sort().to_list() == ["-1", "thing"]
    assert found.summary()["pairs"].unique().to_list() == [5] and found.summary()["change"].abs().max() > 1e-3
    means = [mean_of(SHORT), mean_of(LONG)]
    for row in found.rows.gather_every(7).to_dicts():
        one = pairs[row["pair"]]
        edit = edit_of(one, site, row) | ({"vectors": []} if source == "zero" else {})
        expected = written(one, [edit], means[one in LONG] if source == "mean" else states(one))
        np.testing.assert_allclose(row["logits"], expected[ANSWERS].cpu(), atol=1e-4)


def test_a_mean_of_one_counterfactual_is_named():
    with pytest.warns(UserWarning, match="Of the 3 pairs, 1 are alone in their layout"):
        bindlib.keep_only(loaded(), [*SHORT[:2], LONG[0]], [])


def test_an_ablation_needs_no_counterfactual_and_is_drawn_by_its_change():
    pairs = [{key: one[key] for key in ("original", "answers", "marks")} | {"marks": {"verb": "is"}} for one in SHORT]
    found = bindlib.scan(loaded(), pairs, "module:mlp", ["verb", "last"], source="zero")
    assert found.summary()["value"].is_null().all()
    assert list(found.plot().data[0].z) == found.summary()["change"].to_list()
    assert bindlib.generate(loaded(), found, [1], tokens=1)["position"].to_list() == ["last"]


def kl(first, second):
    return float((first.softmax(0) * (first.log_softmax(0) - second.log_softmax(0))).sum())


RIGHT, WRONG = ids(" A") + ids(" C"), ids(" B") + ids(" D") + ids(" E")
SCORES = {
    ("logit_difference", True): lambda logits, _: logits[RIGHT].mean() - logits[WRONG].mean(),
    ("probability", True): lambda logits, _: logits.softmax(0)[RIGHT].sum() - logits.softmax(0)[WRONG].sum(),
    ("log_probability", True): lambda logits, _: logits[RIGHT].logsumexp(0) - logits[WRONG].logsumexp(0),
    ("probability", False): lambda logits, _: logits.softmax(0)[RIGHT[0]],
    ("log_probability", False): lambda logits, _: logits.log_softmax(0)[RIGHT[0]],
    ("kl", False): lambda logits, target: -kl(target, logits),
}


@pytest.mark.parametrize(("metric", "has_wrong"), SCORES)
@pytest.mark.parametrize("method", ["exact", "attribution"])
def test_each_metric_gives_the_share_that_its_definition_gives(metric, has_wrong, method):
    answers = {"answers": [" A", " C"], "wrong_answers": [" B", " D", " E"] if has_wrong else None}
    found = bindlib.scan(
        loaded(), [one | answers for one in SHORT], "module:mlp", "thing", [1], metric=metric, method=method
    )
    edit, step, moved, gap = {"site": "module:mlp", "layer": 1, "positions": places(SHORT[0], "thing")}, 1e-2, 0, 0
    for one in SHORT:
        target = stock.patched(examined(), *tokens(one)[::-1], []).double()
        at = {
            share: float(SCORES[metric, has_wrong](written(one, [edit], states(one), share).double(), target))
            for share in (-step, 0, step, 1)
        }
        moved += at[1] - at[0] if method == "exact" else (at[step] - at[-step]) / (2 * step)
        gap += float(SCORES[metric, has_wrong](target, target)) - at[0]
    assert found.summary()["value"][0] == pytest.approx(moved / gap, abs=2e-3, rel=2e-3) and abs(moved / gap) > 0.02


def test_with_kl_the_change_is_the_divergence_from_the_original_and_no_answer_is_needed():
    edit = {"site": "module:mlp", "layer": 1, "positions": [6], "vectors": []}
    found = bindlib.scan(loaded(), [SHORT[0]["original"]], "module:mlp", "last", [1], source="zero", metric="kl")
    expected = kl(written(SHORT[0], [], {}), written(SHORT[0], [edit], {}))
    assert found.summary()["change"][0] == pytest.approx(expected, abs=1e-5) == found.rows["kl_original"][0]


@pytest.mark.parametrize("family", ["llama", "gpt_neox", "olmo2", "mixtral"])
@pytest.mark.parametrize("site", ["heads", "module:mlp"])
@pytest.mark.parametrize(
    "to", ["logits", [Site("value", 2, 1), Site("query", 3, [0, 2], "last"), Site("mlp", 1, None, "verb")]]
)
def test_a_path_scan_equals_stock_passes(family, site, to):
    found = bindlib.scan(loaded(family), [SHORT[0], LONG[0]], site, "all", to=to)
    for row in found.rows.gather_every(3 if site == "heads" else 1).to_dicts():
        one = [SHORT[0], LONG[0]][row["pair"]]
        ends = to if to == "logits" else [
            {"site": end.name, "layer": end.layer, "heads": list(end.heads), "positions": places(one, at)}
            for end, at in zip(to, (None, "last", "verb"), strict=True)
        ]  # fmt: skip
        expected = stock.patched(examined(family), *tokens(one), [edit_of(one, site, row)], ends)
        np.testing.assert_allclose(row["logits"], expected[ANSWERS].cpu(), atol=1e-4)
    assert found.summary()["change"].abs().max() > 1e-3


def test_an_attribution_says_that_it_estimates_and_has_its_largest_cells_patched_exactly():
    pairs = SHORT + LONG
    found, exact = (bindlib.scan(loaded(), pairs, "value", method=one).summary() for one in ("attribution", "exact"))
    checked = found.drop_nulls("exact").join(exact, on=["layout", "layer", "position", "head"], suffix="_true")
    np.testing.assert_allclose(
        checked.select("exact", "exact_low"), checked.select("value_true", "low_true"), atol=1e-3
    )
    sums = found.select(sum=(pl.col("change") * pl.col("pairs")).abs(), is_checked=pl.col("exact").is_not_null())
    assert sums.sort("sum", descending=True)["is_checked"].arg_true().to_list() == list(range(10))
    result = bindlib.scan(loaded(), pairs, "heads", "all", method="attribution", checks=3)
    assert "estimates=" in repr(result) and "logits" not in result.rows.columns and len(result.checks) == 3
    figure = result.plot()
    assert figure.layout.coloraxis.colorbar.title.text.startswith("estimated")
    assert [list(bars.y) for bars in figure.data[1:]] == [
        result.checks[name].to_list() for name in ("estimate", "exact")
    ]


def test_cells_of_a_long_layout_are_checked_and_written_under_with_means_beside_a_short_one():
    estimated, exact = (
        bindlib.scan(loaded(), SHORT + LONG, layers=1, source="mean", **settings)
        for settings in ({"method": "attribution", "checks": 30}, {})
    )
    np.testing.assert_allclose(estimated.summary()["exact"], exact.summary()["value"], atol=1e-4)
    assert bindlib.generate(loaded(), exact, [len(exact.rows) - 1, 0], tokens=1)["pair"].to_list() == [4, 0]


def test_integrated_estimates_of_the_embeddings_add_up_to_the_gap_also_of_long_answers():
    pairs = [one | {"answers": [" A and B", " A or", " C"]} for one in SHORT]
    found = bindlib.scan(
        loaded(), pairs, layers=[0], method="attribution", steps=64, checks=1, metric="log_probability"
    )
    np.testing.assert_allclose(
        found.rows.group_by("pair").sum().sort("pair")["estimate"], found.pairs["gap"], atol=0.03
    )


def test_a_scans_page_ranks_its_cells_by_size():
    found = bindlib.scan(loaded(), MANY, "heads", "last")
    (view,), summary = maps.chart(found._tables).views, found.summary()
    top = summary.row(summary["value"].abs().arg_max(), named=True)
    assert view.text.header[:3] == ["Rank", "Layer", "Head"]
    assert view.text.rows[0][:3] == ["1", str(top["layer"]), str(top["head"])]


UNEVEN = [SHORT[0] | {"counterfactual": "But then the key is in Box"}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: bindlib.scan(model, SHORT, "key", to="logits"), "all heads keep their outputs"),
        (lambda model: bindlib.scan(model, SHORT, to=[Site("heads", 2)]), 'end at "query"'),
        (lambda model: bindlib.scan(model, SHORT, to="logit"), "'logit' is not a Site"),
        (lambda model: bindlib.scan(model, SHORT, to=Site("key", 7)), "In `to`.* layers 0 to 3"),
        (lambda model: bindlib.scan(model, SHORT, to="logits", method="attribution"), "Paths are patched exactly"),
        (lambda model: bindlib.scan(model, SHORT, steps=4), "are for `method"),
        (lambda model: bindlib.scan(model, SHORT, source="zero", method="attribution", steps=4), "steps is 4"),
        (lambda model: bindlib.scan(model, SHORT, source="mean", basis=np.eye(32)), "Leave the basis out"),
        (lambda model: bindlib.scan(model, SHORT, metric="KL"), "`metric` is 'KL'"),
        (lambda model: bindlib.scan(model, UNEVEN, "key", "last"), "holds only at its own position"),
        (lambda model: bindlib.scan(model, UNEVEN, "value", "last", method="attribution", steps=2), "equally long"),
        (lambda model: bindlib.keep_only(model, UNEVEN, []), "equally long, since a circuit"),
        (lambda model: bindlib.keep_only(model, SHORT, Site("residual", 1)), "only the outputs of heads"),
        (lambda model: bindlib.find_circuit(model, SHORT[:1] * 9), "of 1 distinct pairs"),
        (lambda model: bindlib.find_circuit(model, SHORT, "noun"), "the mark 'noun'"),
        (lambda model: bindlib.record(model, "A", Site("heads", 4)), "layers 0 to 3"),
        (lambda model: bindlib.lens(model, "A", layers=5), "layers 0 to 4"),
    ],
)
def test_what_cannot_be_asked_is_refused_before_the_model_runs(monkeypatch, call, message):
    monkeypatch.setattr("bindlib.engine.executor.Executor.run", None)
    monkeypatch.setattr("bindlib.engine.attribution.Estimator.run", None)
    with pytest.raises(BindlibError, match=message):
        call(loaded())
