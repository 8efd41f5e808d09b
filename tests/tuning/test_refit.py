"""The script that refits the prices and the loop costs, on times that are made up."""

import importlib
import json
import shutil

import numpy as np
import pytest
import scipy.sparse as sp
from repository import ROOT

from specspmv import gallery
from specspmv.analysis.problem import Problem
from specspmv.powers import blocking
from specspmv.runtime import target
from specspmv.runtime.context import Context
from specspmv.tuning import prices

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "tuning")
    refit, cycles, cases = map(importlib.import_module, ("refit", "loop_cycles", "price_cases"))


def samples_of(constants, noise=0.0, kind="cycles", name="all"):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 100, (400, len(constants))) * 10 ** rng.integers(0, 4, (400, 1))
    times = counts @ list(constants.values()) * np.exp(rng.normal(0, noise, len(counts)))
    named = (dict(zip(constants, row.tolist(), strict=True)) for row in counts)
    pairs = enumerate(zip(named, times, strict=True))
    return [refit.Sample(kind, name, f"matrix {place}", *pair) for place, pair in pairs]


def test_exact_times_give_back_their_constants():
    constants = cycles.present(lanes=8)
    assert refit.fit(samples_of(constants)) == pytest.approx(constants, rel=0.01)


def test_good_forecasts_are_as_many_as_the_noise_allows():
    samples = samples_of(cycles.present(lanes=4), noise=np.log(refit.CLOSE))
    assert refit.hits(samples, refit.fit(samples)) / len(samples) == pytest.approx(0.68, abs=0.05)


def test_no_constant_is_negative():
    assert refit.fit(samples_of({"CALL": 40, "SLICE": 30, "run": 20, "mask": -0.5})).keys() == {
        "CALL",
        "SLICE",
        "run",
    }


def test_stored_timings_are_reported_and_replace_only_their_own_prices(
    tmp_path, monkeypatch, capsys
):
    before, wanted = prices.table(), {"calls": 7.0, "far rows": 3.0}
    monkeypatch.setattr(prices, "FILE", shutil.copy(prices.FILE, tmp_path / "prices.json"))
    samples = samples_of(wanted, kind="operations", name="csr")
    samples += samples_of(wanted, kind="set-ups", name="amg")
    samples += [refit.Sample("shares", "packing", "", {"usual": 1}, left) for left in (0.2, 0.8)]
    (tmp_path / "kept").write_text("\n".join(map(json.dumps, samples)))
    refit.main(["prices", "--samples", str(tmp_path / "kept"), "--write"])
    changes = {
        "operations": {"csr": wanted},
        "set-ups": {"amg": wanted | {k: before["set-ups"]["amg"][k] for k in ("load", "compile")}},
        "shares": {"packing": {"usual": 0.4}},
    }
    assert json.loads(prices.FILE.read_text()) == {k: before[k] | changes[k] for k in before}
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("amg"))
    assert line.split()[1] == "400" and line.endswith("100%")


def test_every_price_has_a_case():
    listed = [set(entries) for entries in prices.table().values()]
    assert listed == [set(cases.OPERATIONS), set(cases.SET_UPS), set(cases.SHARES)]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["OPERATIONS", "SET_UPS", "SHARES"])
def test_every_case_runs_on_a_matrix_that_suits_it(kind, monkeypatch):
    pytest.importorskip("pyamg")
    monkeypatch.setattr(cases, "cache_bytes", lambda level: 0)
    monkeypatch.setattr(blocking, "cache_bytes", lambda level: (1 << 16, 1 << 22)[level == 3])
    grid = gallery.diffusion(250, 250)
    order = np.random.default_rng(0).permutation(grid.shape[0])
    K, B = gallery.poisson(30, 30), sp.eye_array(900, format="csr")[::3]
    suited = {
        "single": grid[order][:, order].sorted_indices() if kind == "SHARES" else grid,
        "saddle": sp.block_array([[K, B.T], [B, None]], format="csr"),
        "replay": gallery.poisson(2, 500),
    }
    for name, case in getattr(cases, kind).items():
        found = case(suited.get(name, grid), Context.of())
        calls = cases.Rivals(*found)[:2] if kind == "SHARES" else [found.call]
        assert len([call() for call in calls]) == (2 if kind == "SHARES" else 1)


def test_every_plan_is_counted_in_known_constants(monkeypatch):
    monkeypatch.setattr(cycles.cpu, "call", lambda *operands: None)
    monkeypatch.setattr(cycles.timing, "race", lambda calls: dict.fromkeys(calls, 1e-6))
    problem = Problem(gallery.poisson(9, 11), Context(target.current(), 1))
    csr, *others = cycles.measure(problem)
    assert csr.counts == {"CALL": 1, "SCALAR_ENTRY": problem.nnz, "SCALAR_ROW": problem.rows}
    used = {name for sample in others for name in sample.counts}
    assert {"indexed", "run"} <= used <= cycles.present(problem.lanes).keys()
