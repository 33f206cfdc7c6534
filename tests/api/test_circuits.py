"""Keeping a circuit alone and finding one, against stock passes."""

import numpy as np
import polars as pl
import pytest

import bindlib
from bindlib import Site
from bindlib.circuits.plots import diagram
from bindlib.report.exports import write_export
from bindlib.report.figure_page import About, write_figure
from tests.api.pairs import (
    ANSWERS,
    LONG,
    MANY,
    SHORT,
    difference,
    edit_of,
    examined,
    mean_of,
    places,
    states,
    tokens,
    written,
)
from tests.api.test_scan import loaded
from tests.engine import stock
from tests.engine.families import N_LAYERS

pytestmark = pytest.mark.filterwarnings("ignore:The counterfactual raises", "ignore:The candidates", "ignore:An estim")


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
