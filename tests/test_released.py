"""What the releases offered and wrote still works. Their files in `stored/` are never rewritten."""

import inspect
import json
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from repository import STORED

import specspmv
from specspmv import Plan, gallery, methods, preconditioners
from specspmv.tools.cli import main
from specspmv.trisolve import methods as solve_methods
from specspmv.tuning.training import fit, records

APIS = [json.loads(path.read_text()) for path in sorted(STORED.glob("api-*.json"))]
SIGNATURES, FLAGS = ([pair for api in APIS for pair in api[k].items()] for k in APIS[0])


@pytest.mark.parametrize(
    ("file", "offered"),
    [("plans-v1", methods), ("plans-v1-second", methods), ("solve-plans-v1", solve_methods)],
)
def test_every_method_and_setting_of_a_saved_plan_is_still_offered(file, offered):
    for line in (STORED / f"{file}.jsonl").read_text().splitlines():
        plan = offered.named(json.loads(line)["method"]).complete(Plan.from_json(line))
        assert json.loads(line)["parameters"].items() <= plan.parameters.items()


def test_pickled_plans_and_operators_load():
    loaded = pickle.loads((STORED / "objects-v1.pickle").read_bytes())
    A, x = gallery.diffusion(5, 4), np.arange(20.0)
    assert loaded.pop("plan") == Plan("hybrid", 2, values="fast")
    assert_allclose(loaded.pop("adjoint of 1j A") @ x, -1j * (A @ x), atol=1e-4)
    assert loaded["changing"].plan.method == "stencil"
    for op in loaded.values():
        op.update(2 * A)
        assert_allclose(op @ x, 2 * (A @ x))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ichol", {}), ("ilu", {}), ("ssor", {"omega": 1.2}), ("chebyshev", {"degree": 3})],
)
def test_pickled_preconditioners_load(name, settings):
    loaded, x = pickle.loads((STORED / "preconditioners-v1.pickle").read_bytes()), np.arange(20.0)
    made = getattr(preconditioners, name)(gallery.diffusion(5, 4), **settings)
    assert_allclose(loaded[name] @ x, made @ x)


def test_pickled_factorizations_load_and_share_updates():
    F, T = pickle.loads((STORED / "factorization-v1.pickle").read_bytes())
    A, x = gallery.diffusion(5, 4).toarray() + np.eye(20, k=1), np.arange(20.0)
    assert_allclose(F.solve(A @ x), x, atol=1e-12)
    F.update(2 * A)
    assert_allclose(T.solve(A.T @ x), x / 2, atol=1e-12)


def test_pickled_accelerated_matrices_load():
    loaded, x = pickle.loads((STORED / "accelerated-v1.pickle").read_bytes()), np.arange(20.0)
    assert [B.format for B in loaded] == ["csr", "csc", "bsr"]
    for B in loaded:
        assert_allclose(B @ x, gallery.diffusion(5, 4) @ x)
        assert B.operator.nnz == B.nnz


def test_calibrated_records_still_fit_a_model():
    (record,) = records.read(STORED / "records-v1-second.jsonl", pytest.fail)
    assert len(record.plans) == 12
    assert set(fit.fit([record]).methods) == {plan.method for plan in record.plans}


@pytest.mark.parametrize(("name", "released"), SIGNATURES)
def test_a_name_keeps_its_arguments_and_their_defaults(name, released):
    member = operator.attrgetter(name)(specspmv)
    if released is None:
        assert not callable(member)
        return
    found = [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(member).parameters.values()
    ]
    assert found[: len(released)] == released
    assert all(default is not None for _, _, default in found[len(released) :])


@pytest.mark.parametrize(("command", "flags"), FLAGS)
def test_a_command_keeps_its_flags(command, flags, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(flags) <= set(capsys.readouterr().out.replace(",", " ").split())
