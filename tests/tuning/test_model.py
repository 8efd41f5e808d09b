"""The model as stored data, and the choices that rest on it."""

import gc
import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from repository import STORED

import specspmv
from specspmv import Plan, gallery, methods
from specspmv.analysis.problem import Problem
from specspmv.backends.product import Product
from specspmv.methods.method import Estimate
from specspmv.runtime import timing
from specspmv.runtime.context import Context
from specspmv.runtime.store import Store
from specspmv.tuning import decisions, model, products
from specspmv.tuning import features as feature_list
from specspmv.tuning.rule import Rule
from specspmv.tuning.search import ranking
from specspmv.tuning.trees import Trees

MESH = gallery.mesh(400)
SETTINGS = tuple(
    f"{method.name}.{name}={setting}"
    for method in methods.REGISTRY.values()
    for name, settings in method.parameters.items()
    for setting in settings
    if name != "gather"
)


def constant(value):
    return Trees(value, np.zeros((1, 1), int), np.zeros((1, 1)), np.zeros((1, 2)))


def favouring(method):
    """A model that expects one method to be far faster than all others."""
    tree = Trees(0, np.zeros((1, 1), int), np.full((1, 1), 0.5), np.array([[3.0, -3.0]]))
    simds = "avx512", "avx2", "sse2", "neon"
    inputs, rule = (f"method={method}",), Rule(0, 0, 0, 0)
    return model.Model(
        simds, specspmv.METHODS, SETTINGS, inputs, constant(0), tree, constant(0), rule
    )


@pytest.fixture
def nothing_is_timed(monkeypatch):
    monkeypatch.setattr(timing, "turn", lambda call: pytest.fail("something was timed"))


def test_predict_times_nothing_and_multiplies_rightly(nothing_is_timed):
    op, x = specspmv.tune(MESH, effort="predict", cache=False), np.arange(400.0)
    assert (op.tuning.source, op.tuning.trials) == ("predicted", ())
    np.testing.assert_allclose(op @ x, MESH @ x, atol=1e-9)


@pytest.mark.parametrize("method", ["compressed", "unroll"])
def test_the_given_model_decides(tmp_path, method):
    favouring(method).save(tmp_path / "m")
    op = specspmv.tune(MESH, effort="predict", model=tmp_path / "m", cache=False)
    assert op.plan.method == method
    assert specspmv.analyze(MESH, model=tmp_path / "m").predicted_method == method


@pytest.mark.parametrize("effort", ["predict", "measure"])
def test_only_a_named_method_may_pad_the_matrix_past_the_limit(tmp_path, effort):
    favouring("oski").save(tmp_path / "m")
    tune = partial(specspmv.tune, MESH, effort=effort, model=tmp_path / "m", cache=False)
    limit = 2.2 * (MESH.data.nbytes + MESH.indices.nbytes + MESH.indptr.nbytes)
    assert tune().nbytes <= limit < tune(method="oski").nbytes


@pytest.mark.parametrize("effort", ["predict", "measure"])
def test_a_refused_plan_is_freed_without_the_collector(tmp_path, effort):
    def alive():
        return sum(type(o) is Product and o.plan.method == "oski" for o in gc.get_objects())

    favouring("oski").save(tmp_path / "m")
    gc.collect()
    gc.disable()
    try:
        before = alive()
        specspmv.tune(MESH, effort=effort, model=tmp_path / "m", cache=False)
        assert alive() == before
    finally:
        gc.enable()


def test_a_remembered_plan_that_does_not_apply_hides_no_prediction(tmp_path, monkeypatch):
    monkeypatch.setattr(products, "key", lambda problem, method: "alike")
    symmetric = specspmv.tune(gallery.poisson(20, 20), method=Plan("diagonal", symmetric=True))
    decisions.remember(Store(tmp_path), "alike", symmetric.plan, "measure", symmetric.tuning)
    tune = partial(specspmv.tune, gallery.banded(400, [0, 1]), effort="predict", cache=tmp_path)
    assert [tune().tuning.source for _ in range(2)] == ["predicted", "cache"]


def test_the_users_own_model_is_the_default(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "users_own", lambda: tmp_path / "own")
    assert model.locate(None) == model.SHIPPED
    favouring("unroll").save(tmp_path / "own")
    assert specspmv.tune(MESH, effort="predict", cache=False).plan.method == "unroll"


def test_a_prediction_is_remembered_only_for_its_model_and_effort(tmp_path):
    def tuned(effort, method):
        if not (tmp_path / method).exists():
            favouring(method).save(tmp_path / method)
        op = specspmv.tune(MESH, effort=effort, model=tmp_path / method, cache=tmp_path / "c")
        return op.tuning.source, op.plan.method

    assert tuned("predict", "unroll") == ("predicted", "unroll")
    assert tuned("predict", "unroll") == ("cache", "unroll")
    assert tuned("predict", "compressed") == ("predicted", "compressed")
    assert tuned("measure", "csr") == ("measured", "csr")
    assert tuned("predict", "unroll") == ("cache", "csr")


def test_what_the_model_has_not_seen_keeps_its_own_estimate():
    times = {"oski": (1.0, 0.5), "csr": (1.0, 0.5), "novel": (3.0, 0.25)}
    estimates = {Plan(method): Estimate(*seconds) for method, seconds in times.items()}
    trained = favouring("csr")
    seen = trained.predict({}, "avx2", estimates)
    assert seen[Plan("oski")].multiply == pytest.approx(1)
    assert seen[Plan("csr")].multiply == pytest.approx(model.DOUBT / 64)
    assert seen[Plan("novel")] == pytest.approx((3.0, 0.25))
    unlike = replace(trained, simds=("neon",)).predict({}, "avx2", estimates)
    assert [e.multiply for e in unlike.values()] == pytest.approx([1.0, 1.0, 3.0])


def test_an_unseen_setting_is_ranked_by_its_estimate_beside_the_plan_most_like_it():
    times = {
        Plan("csr"): 1.0,
        Plan("hybrid", weight=1): 1.1,
        Plan("hybrid", weight=1, novel=True): 0.55,
        Plan("hybrid", weight=7): 2.2,
    }
    estimates = {plan: Estimate(seconds, 1.0) for plan, seconds in times.items()}
    found = favouring("hybrid").predict({}, "avx2", estimates)
    _, known, faster, slower = (expected.multiply for expected in found.values())
    assert known < 0.1 and (faster, slower) == pytest.approx((known / 2, known * 2))


def test_the_default_of_a_new_parameter_is_nothing_new(monkeypatch):
    monkeypatch.setitem(methods.named("hybrid").parameters, "novel", (0, 8))
    shipped = model.load(model.SHIPPED)
    assert shipped.knows(Plan("hybrid", novel=0, weight=4))
    assert not shipped.knows(Plan("hybrid", novel=8, weight=4))


def test_an_unseen_setting_that_its_method_prefers_wins_a_tie():
    estimates = dict.fromkeys([Plan("hybrid", values="novel"), Plan("hybrid")], Estimate(1.0, 1.0))
    assert ranking(favouring("hybrid").predict({}, "avx2", estimates)) == list(estimates)


@pytest.mark.parametrize(("log_gather", "gathers"), [(-0.5, True), (-0.05, False), (1, False)])
def test_the_calibration_decides_on_gathering(log_gather, gathers):
    plans = Plan("csr", gather=False), Plan("csr", gather=True)
    estimates, shipped = dict.fromkeys(plans, Estimate(1e-4, 0.01)), model.load(model.SHIPPED)
    expected = shipped.predict({"log_gather": log_gather}, "avx2", estimates)
    assert ranking(expected)[0]["gather"] == gathers


def test_the_pace_scales_times_only_in_a_model_that_was_fitted_with_it():
    estimates, older = {Plan("csr"): Estimate(1.0, 3.0)}, favouring("csr")
    paced = replace(older, inputs=(*older.inputs, "log_pace"))
    for trained, times in (older, (1, 3)), (paced, (4, 12)):
        assert trained.predict({"log_pace": 2}, "avx2", estimates)[Plan("csr")] == pytest.approx(
            times
        )


def test_an_older_model_knows_the_settings_that_its_inputs_name(tmp_path):
    saved = json.loads((STORED / "model-v2.json").read_text())
    saved["inputs"] += ["weight", "gather", "values=fast"]
    (tmp_path / "m").write_text(json.dumps(saved))
    older = model.load(tmp_path / "m")
    assert older.knows(Plan("hybrid", weight=4, gather=True, values="fast"))
    assert not older.knows(Plan("hybrid", values="small"))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_model_of_each_format_version_opens(version):
    stored = model.load(STORED / f"model-v{version}.json")
    estimates = {Plan("csr"): Estimate(1.0, 1.0), Plan("hybrid"): Estimate(32.0, 1.0)}
    found = stored.predict({"log_nnz": 12}, "avx2", estimates)
    assert np.array(list(found.values())) == pytest.approx(np.array([[2, 0.5], [4.08, 0.5]]))
    assert stored.rule == Rule(7, 1, 4, 3)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: "not json", "not a model"),
        (lambda saved: json.dumps([saved]), "not a model"),
        (lambda saved: json.dumps(saved | {"version": 4}), "format version 4"),
        (lambda saved: json.dumps(saved | {"inputs": []}), "does not name"),
        (
            lambda saved: json.dumps(saved | {"ratio": saved["ratio"] | {"leaves": [[1]]}}),
            "malformed",
        ),
    ],
)
def test_a_bad_model_is_refused_by_name(tmp_path, damage, message):
    (tmp_path / "m").write_text(damage(json.loads((STORED / "model-v1.json").read_text())))
    with pytest.raises(ValueError, match=message):
        specspmv.tune(MESH, model=tmp_path / "m", calls=1)


@pytest.mark.parametrize(
    ("counts", "method"),
    [
        ((5, 9, 9, 9), "unfolding"),
        ((20, 1, 9, 9), "unfolding"),
        ((20, 9, 3, 2), "stencil"),
        ((20, 9, 9, 2), "genoski"),
        ((20, 9, 9, 9), "nonzeros"),
    ],
)
def test_the_classic_rule_takes_the_first_branch_that_holds(counts, method):
    features = dict(zip(Rule._fields, counts, strict=True))
    assert Rule(7, 1, 4, 3).pick(features, specspmv.METHODS) == method


def test_few_calls_get_plain_csr_without_analysis(nothing_is_timed, monkeypatch):
    monkeypatch.setattr(model, "load", lambda path: pytest.fail("the model was consulted"))
    A, x = gallery.poisson(150, 150), np.arange(22_500.0)
    op = specspmv.tune(A, calls=100, cache=False)
    assert (op.plan.method, op.tuning.source) == ("csr", "predicted")
    np.testing.assert_array_equal(op @ x, A @ x)


def test_more_calls_buy_a_prediction_and_then_a_search(tmp_path):
    A = gallery.poisson(150, 150)
    some, many = (specspmv.tune(A, calls=n, cache=tmp_path, threads=1) for n in (15_000, 1e9))
    assert some.tuning.source == "predicted" and some.plan.method != "csr"
    assert many.tuning.source == "measured"


@pytest.mark.parametrize("calls", [-1, 2.5, "many", True])
def test_calls_must_be_a_count(calls):
    with pytest.raises(ValueError, match="calls"):
        specspmv.tune(MESH, calls=calls)


def test_a_prediction_samples_the_structure_only_for_a_model_that_reads_it(monkeypatch, tmp_path):
    A, shipped, sampled = gallery.mesh(400), model.load(model.SHIPPED), []
    structure = feature_list._structure
    assert structure(Problem(A, Context())).keys() == feature_list.STRUCTURAL
    monkeypatch.setattr(feature_list, "_structure", lambda p: sampled.append(p) or structure(p))
    specspmv.tune(A, effort="predict", cache=False)
    assert not sampled
    replace(shipped, inputs=(*shipped.inputs, "log_reach")).save(older := tmp_path / "model.json")
    specspmv.tune(A, effort="predict", cache=False, model=older)
    assert len(sampled) == 1


@pytest.mark.parametrize(
    ("A", "expected"),
    [
        (gallery.blocks(3000, 2), True),
        (gallery.blocks(30, 3), True),
        (gallery.graph(5000, 8), False),
        (gallery.poisson(30, 30, 30), False),
    ],
    ids=["pairs", "small", "graph", "grid"],
)
def test_blocks_are_offered_only_where_entries_lie_side_by_side(A, expected):
    offered = {
        plan.method for plan in products.TunableProduct(Problem(A, Context())).candidates(None)
    }
    assert ("oski" in offered) == ("genoski" in offered) == expected
