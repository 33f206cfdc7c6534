"""Ablations, metrics, paths, attribution, circuits and readings, against stock passes."""

import numpy as np
import polars as pl
import pytest
import torch

import bindlib
from bindlib import BindlibError, Edit, Site
from bindlib.circuits.plots import diagram, maps
from bindlib.report.exports import write_export
from bindlib.report.figure_page import About, write_figure
from tests.api.test_scan import ids, loaded, tokenizer
from tests.engine import stock
from tests.engine.families import N_LAYERS

pytestmark = pytest.mark.filterwarnings("ignore:The counterfactual raises", "ignore:The candidates", "ignore:An estim")

WORDS = ["cup", "key", "pen", "map", "hat"]


def pair(template, first, second):
    prompts = {"original": template.format(first), "counterfactual": template.format(second), "answers": [" A", " B"]}
    return prompts | {"marks": {"thing": [first, second], "verb": "is"}, "template": template[:3]}


SHORT = [pair("The {} is in Box", *WORDS[at : at + 2]) for at in range(3)]
LONG = [pair("Now, as ever, the {} is there in Box", *WORDS[at : at + 2]) for at in range(2)]
MANY = [
    pair(template, first, second)
    for template in ("The {} is in Box", "Now the {} is there in Box")
    for first in WORDS
    for second in WORDS[:2]
    if first != second
]
ANSWERS = ids(" A") + ids(" B")


def examined(family="llama"):
    return loaded(family)._runner.load()


def tokens(one):
    return [tokenizer()(one[side])["input_ids"] for side in ("original", "counterfactual")]


def places(one, position):
    original = tokens(one)[0]
    if position in ("thing", "verb"):
        return [original.index(ids(" is")[0]) - (position == "thing")]
    return (
        list(range(len(original)))
        if position is None
        else [int(-1 if position == "last" else position) % len(original)]
    )


def edit_of(one, site, row):
    heads = None if row["head"] is None else [row["head"]]
    return {"site": site, "layer": row["layer"], "heads": heads, "positions": places(one, row["position"])}


def difference(logits):
    return float(logits[ANSWERS[0]] - logits[ANSWERS[1]])


@torch.no_grad()
def states(one, side=1):
    return stock.run(examined(), tokens(one)[side])[1]


def mean_of(alike):
    seen = list(map(states, alike))
    return {key: torch.stack([one[key] for one in seen]).mean(0) for key in seen[0]}


@torch.no_grad()
def written(one, edits, source, share=1.0):
    return stock.run(examined(), tokens(one)[0], stock.writing(edits, source, share=share))[0]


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


def outside(one, sites):
    kept = {
        (site.layer, head, at)
        for site in sites
        for head in site.heads
        for position in ([None] if site.positions == "all" else site.positions)
        for at in places(one, position)
    }
    every = np.ndindex(N_LAYERS, 4, len(tokens(one)[0]))
    return [
        {"site": "heads", "layer": layer, "heads": [head], "positions": [at]}
        for layer, head, at in every
        if (layer, head, at) not in kept
    ]


def faithfulness(pairs, sites, source_of=states):
    whole, alone, none = (
        sum(difference(written(one, edits(one), source_of(one))) for one in pairs)
        for edits in (lambda _: [], lambda one: outside(one, sites), lambda one: outside(one, []))
    )
    return (alone - none) / (whole - none), alone / whole


@pytest.mark.parametrize("source", ["mean", "counterfactual"])
def test_keep_only_replaces_all_other_heads_at_all_other_positions(source):
    sites, pairs = [Site("heads", 0, [1, 2], "verb"), Site("heads", 2, 3, "last"), Site("heads", 3, 0)], SHORT + LONG
    done, means = bindlib.keep_only(loaded(), pairs, sites, source), [mean_of(SHORT), mean_of(LONG)]

    def source_of(one):
        return means[one in LONG] if source == "mean" else states(one)

    expected = [written(one, outside(one, sites), source_of(one))[ANSWERS].cpu() for one in pairs]
    np.testing.assert_allclose(done.rows["logits"].to_list(), expected, atol=1e-4)
    found = done.summary(by="template").filter(template="Now").select("faithfulness", "kept").row(0)
    assert found == pytest.approx(faithfulness(LONG, sites, source_of), abs=2e-3)
    assert done.plot().data[0].y[0] == done.summary()["faithfulness"][0]
    assert len(bindlib.generate(loaded(), done, [0, 4], tokens=1)) == 2


@pytest.fixture(scope="module")
def circuit():
    return bindlib.find_circuit(loaded(), MANY, size=12, joined=6, controls=2)


def part(circuit, is_held):
    return [MANY[at] for at in circuit.pairs.filter(held_out=is_held)["pair"]]


def test_a_circuits_nodes_are_the_largest_estimates_of_the_choosing_pairs_patched_exactly(circuit):
    positions, scans = ["thing", "verb", "last"], []
    for site in ("heads", "module:mlp"):
        estimated, exact = (
            bindlib.scan(loaded(), part(circuit, False), site, positions, method=method).summary()
            for method in ("attribution", "exact")
        )
        scans.append(estimated.select("layer", "head", "position", estimate="value", exact=exact["value"]))
    best = pl.concat(scans).sort(pl.col("estimate").abs(), descending=True).head(12)
    best = best.sort(pl.col("exact").abs(), descending=True)
    assert circuit.nodes.select("layer", "head", "position").equals(best.select("layer", "head", "position"))
    np.testing.assert_allclose(circuit.nodes.select("estimate", "exact"), best.select("estimate", "exact"), atol=1e-3)


def test_a_circuits_edges_are_path_patches(circuit):
    nodes, pairs = {row["node"]: row for row in circuit.nodes.to_dicts()}, part(circuit, False)
    clean = [[difference(stock.patched(examined(), side, side, [])) for side in tokens(one)] for one in pairs]
    before, after = np.sum(clean, axis=0)
    for edge in circuit.edges.unique("input", keep="first").to_dicts():
        sender, total = nodes[edge["sender"]], 0
        for one in pairs:
            to = "logits"
            if edge["input"] != "logits":
                end = nodes[edge["receiver"]] | (
                    {"position": sender["position"]} if edge["input"] in ("key", "value") else {}
                )
                to = [edit_of(one, "module:mlp" if edge["input"] == "mlp" else edge["input"], end)]
            total += difference(stock.patched(examined(), *tokens(one), [edit_of(one, sender["site"], sender)], to))
        assert edge["value"] == pytest.approx((total - before) / (after - before), abs=1e-3)
    assert {"key", "value", "mlp"} <= set(circuit.edges["input"])


def test_a_circuits_curve_is_of_the_held_out_pairs_and_of_each_template(circuit):
    held, sites = part(circuit, True), [site for site in circuit.sites[:8] if site.kind == "heads"]
    means = {name: mean_of([one for one in MANY if one["template"] == name]) for name in ("The", "Now")}
    own = [one for one in held if one["template"] == "Now"]
    for table, pairs in ((circuit.curve, held), (circuit.summary().filter(template="Now"), own)):
        expected, _ = faithfulness(pairs, sites, lambda one: means[one["template"]])
        assert table.filter(circuit="found", size=8)["value"][0] == pytest.approx(expected, abs=2e-3)
    found, random = (circuit.curve.filter(circuit=name) for name in ("found", "random"))
    assert found["heads"].equals(random["heads"]) and found["value"][-1] != random["value"][-1]
    assert circuit.curve["low"].is_not_null().all() and circuit.plot().data


def test_held_out_pairs_have_no_part_in_the_choice(circuit):
    held = circuit.pairs["held_out"].to_list()
    spoiled = [one | {"answers": [" C", " D"]} if is_held else one for one, is_held in zip(MANY, held, strict=True)]
    other = bindlib.find_circuit(loaded(), spoiled, size=12, joined=6, controls=2)
    assert (
        other.nodes.equals(circuit.nodes)
        and other.edges.equals(circuit.edges)
        and not other.curve.equals(circuit.curve)
    )
    prompts = [{frozenset((one["original"], one["counterfactual"])) for one in part(circuit, side)} for side in (0, 1)]
    assert not prompts[0] & prompts[1]


def test_the_means_that_choose_a_circuit_are_of_the_choosing_pairs_alone():
    found = bindlib.find_circuit(loaded(), MANY, "last", 1, source="mean", size=5, joined=0, controls=1)
    alone = bindlib.scan(loaded(), part(found, False), "heads", "last", 1, source="mean").summary()
    np.testing.assert_allclose(found.nodes.drop_nulls("head").sort("head")["exact"], alone["value"], atol=1e-4)


def test_without_marks_a_circuits_nodes_are_at_all_positions():
    pairs = [{key: one[key] for key in ("original", "counterfactual")} for one in MANY[:6]]
    found = bindlib.find_circuit(
        loaded("opt"), pairs, metric="kl", source="mean", ablation="zero", size=4, joined=0, controls=1
    )
    assert [site.positions for site in found.sites] == ["all"] * 4 and not len(found.edges) and found.plot().data


def test_states_and_patterns_are_recorded_as_a_stock_pass_has_them_also_under_edits():
    edits, zeroed = (
        [Edit(Site("heads", 0, 1), "zero")],
        [{"site": "heads", "layer": 0, "heads": [1], "positions": range(7), "vectors": []}],
    )
    with torch.no_grad():
        seen = [stock.run(examined(), tokens(one)[0], stock.writing(zeroed, {}))[1] for one in SHORT]
    prompts = [one["original"] for one in SHORT]
    pattern = bindlib.record(loaded(), prompts, Site("pattern", 2, [3, 0]), edits)
    np.testing.assert_allclose(pattern, [one["pattern", 2][:, [3, 0]].cpu() for one in seen], atol=1e-5)
    assert len(pattern.plot().data) == 2
    several = bindlib.record(loaded(), prompts, [Site("key", layer, [2, 1], [-1, 3]) for layer in (1, 3)], edits)
    expected = np.array([[one["key", layer][[-1, 3]][:, [2, 1]].flatten(1).cpu() for layer in (1, 3)] for one in seen])
    np.testing.assert_allclose(several.values, expected, atol=1e-4)
    np.testing.assert_allclose(several.mean(), expected.mean(axis=(0, 2)), atol=1e-4)
    assert several.rows["token"][0] == " Box" and several.plot().data


def test_a_recorded_difference_steers_one_prompt_to_the_others_prediction():
    site, (first, second) = Site("residual", 3), (SHORT[0][side] for side in ("original", "counterfactual"))
    vector = bindlib.record(loaded(), second, site).values[0] - bindlib.record(loaded(), first, site).values[0]
    steered, other = (
        bindlib.lens(loaded(), text, edits=edits).rows
        for text, edits in ((first, Edit(site, add=vector)), (second, None))
    )
    assert [
        ours == theirs
        for ours, theirs in zip(steered["top_tokens"].to_list(), other["top_tokens"].to_list(), strict=True)
    ] == [True, False, False, True, True]  # the last tokens' embeddings are the same


@torch.no_grad()
def test_the_lens_reads_each_layer_through_the_models_norm_and_head():
    found, network = bindlib.lens(loaded(), SHORT + LONG, ["verb", "last"], top=2), examined().network
    for row in found.rows.filter(pl.col("layer") < N_LAYERS).gather_every(3).to_dicts():
        state = states((SHORT + LONG)[row["prompt"]], 0)["residual", row["layer"]][row["position"]]
        expected = network.lm_head(network.model.norm(state)).cpu()
        np.testing.assert_allclose(row["logits"], expected[ANSWERS], atol=1e-4)
        assert row["top_tokens"] == [tokenizer().decode(token) for token in expected.topk(2).indices]
    last = np.mean([float(written(one, [], {}).softmax(0)[ANSWERS[0]]) for one in SHORT + LONG])
    assert found.summary()["value"][-1] == pytest.approx(last, rel=1e-3) and found.plot().data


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


def test_a_circuits_page_has_an_example_ranked_tables_and_a_diagram_whose_nodes_do_not_meet(circuit, tmp_path):
    chart = diagram.chart(circuit._tables)
    drawn, curve, paths = chart.views
    assert any(MANY[0]["original"] in note and "mark" in note and MANY[0]["answers"][0] in note for note in drawn.notes)
    assert [row[1] for row in drawn.text.rows] == circuit.nodes["node"].to_list() and curve.plot.data
    assert [tuple(row[1:3]) for row in paths.text.rows[:3]] == circuit.edges["sender", "receiver"][:3].rows()
    boxes = [(box.x, box.y) for box in drawn.plot.layout.annotations if box.bordercolor]
    assert len(set(boxes)) == len(circuit.nodes) + 1
    write_figure(tmp_path, About("mine", "Mine", "", "Scans", "", []), chart)
    write_export(tmp_path, tmp_path / "mine.md", 6.5, 8, rows=3)
    table = (tmp_path / "mine.md").read_text()
    assert "| Rank | Node | Estimate | Exact share |" in table and "Only the top 3 rows" in table
    assert circuit.nodes["node"][2] in table and "| 4 | " + circuit.nodes["node"][3] not in table


def test_the_lens_does_not_call_its_layers_patched():
    assert bindlib.lens(loaded(), MANY[:3]).plot().layout.xaxis.title.text == "layer"


def test_a_scans_page_ranks_its_cells_by_size():
    found = bindlib.scan(loaded(), MANY, "heads", "last")
    (view,), summary = maps.chart(found._tables).views, found.summary()
    top = summary.row(summary["value"].abs().arg_max(), named=True)
    assert view.text.header[:3] == ["Rank", "Layer", "Head"]
    assert view.text.rows[0][:3] == ["1", str(top["layer"]), str(top["head"])]
