"""`specspmv train`: collecting, resuming, and fitting."""

import gzip
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from repository import STORED

import specspmv
from specspmv import Plan, gallery
from specspmv.analysis.problem import Problem
from specspmv.methods.method import Estimate
from specspmv.runtime import target, timing
from specspmv.runtime.context import Context
from specspmv.tools.cli import main, train
from specspmv.tuning import model
from specspmv.tuning.training import fit, measure, older, quality, records
from specspmv.tuning.training.collect import matrix_files
from specspmv.tuning.training.measure import Measurer
from specspmv.tuning.training.verdict import Lead
from specspmv.tuning.trees import Trees

SHIPPED_RECORDS = records.SHIPPED


@pytest.fixture(scope="module")
def few_shipped(tmp_path_factory):
    path = tmp_path_factory.mktemp("shipped") / "records"
    path.write_bytes(b"\n".join(gzip.decompress(SHIPPED_RECORDS.read_bytes()).split(b"\n")[::200]))
    return path


@pytest.fixture(autouse=True)
def quick(monkeypatch, few_shipped):
    monkeypatch.setattr(timing, "MOST_SPELLS", 1)
    monkeypatch.setattr(records, "SHIPPED", few_shipped)
    monkeypatch.setattr(fit, "RATIO_TREES", (10, 3))
    monkeypatch.setattr(fit, "BUILD_TREES", (5, 2))
    monkeypatch.setattr(fit, "COARSE_TREES", (5, 2))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set").mkdir()
    sp.save_npz(tmp_path / "set" / "band1", gallery.banded(2000, [0, 1]))
    sp.save_npz(tmp_path / "set" / "wide1", gallery.banded(2000, [0, 9]))
    return tmp_path / "set"


def trained(capsys, *arguments):
    assert main(["train", *map(str, arguments), "--threads", "1", "--json"]) == 0
    out, err = capsys.readouterr()
    return json.loads(out), err


@pytest.mark.full
def test_training_skips_bad_files_resumes_and_gives_a_usable_model(folder, tmp_path, capsys):
    (folder / "broken.mtx").write_text("not a matrix")
    report, complaints = trained(capsys, folder, "-o", tmp_path / "m")
    assert (report["matrices"], report["families"]) == (2, 2)
    assert 0 < report["scores"]["predict"]["mean"] <= 1
    assert "skipped" in complaints and "broken.mtx" in complaints

    saved = tmp_path / "m.records"
    first, second = saved.read_text().strip().split("\n")
    saved.write_text(f"{first}\n{second[:200]}")  # as if killed while writing
    report, complaints = trained(capsys, folder, "-o", tmp_path / "m")
    assert "cut short" in complaints
    assert saved.read_text().startswith(first)
    assert [record.name for record in records.read(saved, lambda _: None)] == ["band1", "wide1"]

    A, x = gallery.banded(2000, [0, 2]), np.arange(2000.0)
    op = specspmv.tune(A, effort="predict", model=tmp_path / "m", cache=False)
    np.testing.assert_allclose(op @ x, A @ x, atol=1e-9)


def test_each_variable_of_a_matlab_file_is_a_matrix_of_its_own(tmp_path, capsys):
    scipy.io.savemat(tmp_path / "a.mat", dict.fromkeys("KM", gallery.banded(2000, [0, 1])))
    for count, name in enumerate("KM", 1):
        report, _ = trained(capsys, tmp_path, "-o", tmp_path / "m", "--variable", name)
        assert report["matrices"] == count


def test_records_of_format_version_1_fit_alone_and_can_become_the_default(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(train, "users_own", lambda: tmp_path / "data" / "model.json")
    (record,) = records.read(STORED / "records-v1.jsonl", pytest.fail)
    assert record.plans[Plan("csr", 1, vectorised=False)].measured == (4e-6, 0.01)
    arguments = "--records", STORED / "records-v1.jsonl", "-o", tmp_path / "m", "--default"
    assert trained(capsys, *arguments)[0]["leads"][quality.SHIPPED_MODEL]["gain"] == 0
    assert {"csr", "hybrid"} < {*model.load(tmp_path / "data" / "model.json").methods}


def test_a_model_that_is_worse_is_written_but_not_installed(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(train, "users_own", lambda: tmp_path / "own.json")
    monkeypatch.setattr(train, "leads", lambda _: {quality.SHIPPED_MODEL: Lead(-0.05, 0.02)})
    (tmp_path / "own.json").write_text("an earlier one")
    arguments = "--records", STORED / "records-v1.jsonl", "-o", tmp_path / "m", "--default"
    assert main(["train", *map(str, arguments), "--no-report"]) == 1
    out, err = capsys.readouterr()
    assert "worse than the shipped one (-5.0% ± 2.0%)" in out and "default is as it was" in err
    assert (tmp_path / "own.json").read_text() == "an earlier one" and model.load(tmp_path / "m")


@pytest.mark.full
def test_the_plot_shows_predicted_against_measured_times(tmp_path, capsys):
    arguments = "--records", STORED / "records-v1.jsonl", "-o", tmp_path / "m"
    trained(capsys, *arguments, "--plot", tmp_path / "p.svg")
    assert all(word in (tmp_path / "p.svg").read_text() for word in ("predicted", "measured"))


def test_each_precision_gets_records_of_its_own(folder, tmp_path, capsys, monkeypatch):
    timed = records.Timed(Estimate(1.0, 1.0), Estimate(1.0, 1.0))
    monkeypatch.setattr(Measurer, "measure", lambda *_: ({Plan("csr"): timed}, 1.0))
    for options in (), ("--dtype", "float32"):
        trained(capsys, folder, "-o", tmp_path / "m", "--no-report", *options)
    found = records.read(tmp_path / "m.records", pytest.fail)
    assert [record.features["itemsize"] for record in found] == [8, 8, 4, 4]


def test_shipped_records_among_ones_own_count_once():
    first, *others = records.read(records.SHIPPED, pytest.fail)
    assert [r.case for r in records.shipped_beside([first], pytest.fail)] == [
        r.case for r in others
    ]


def test_a_spent_budget_stops_collecting_and_says_so(folder, tmp_path, capsys):
    shutil.copy(STORED / "records-v1.jsonl", tmp_path / "m.records")
    report, complaints = trained(capsys, folder, "-o", tmp_path / "m", "--minutes", "1e-12")
    assert report["matrices"] == 1 and "2 files to go" in complaints


def test_again_adds_a_calibrated_record_beside_the_first(folder, tmp_path, capsys, monkeypatch):
    timed = records.Timed(Estimate(1.0, 1.0), Estimate(1.0, 1.0))
    monkeypatch.setattr(Measurer, "measure", lambda *_: ({Plan("csr"): timed}, 1.0))
    for options, count in ((), 2), ((), 2), (("--again",), 4):
        report, _ = trained(capsys, folder, "-o", tmp_path / "m", "--no-report", *options)
        assert (report["timings"], report["scores"]) == (count, None)
    assert all("log_pace" in r.features for r in records.read(tmp_path / "m.records", pytest.fail))


def test_new_settings_are_timed_first():
    plans = [Plan("hybrid", weight=weight) for weight in (1, 0, 2, 4, 12)]
    learnt = {f"hybrid.weight={weight}" for weight in (0, 2, 12)}
    order = measure._sampling_order(dict.fromkeys(plans, Estimate(1.0, 1.0)), learnt)
    assert [plan["weight"] for plan in order[:2]] == [1, 4]


def test_past_its_deadline_a_matrix_gets_only_its_favourite_measured():
    problem = Problem(gallery.banded(2000, [0, 1]), Context(target.host()))
    assert (
        len(Measurer().measure(problem, deadline=0)[0]) == 1 < len(Measurer().measure(problem)[0])
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"version":2}', "format version 2"), ("a,b", "not a training record")],
)
def test_foreign_records_are_refused_and_left_alone(folder, tmp_path, capsys, content, message):
    (tmp_path / "r").write_text(content)
    assert (
        main(["train", str(folder), "-o", str(tmp_path / "m"), "--records", str(tmp_path / "r")])
        == 1
    )
    assert message in capsys.readouterr().err
    assert (tmp_path / "r").read_text() == content


def test_a_family_comes_from_the_index_the_subfolder_or_the_name(tmp_path):
    (tmp_path / "HB").mkdir()
    for name in ("bcsstk16.mtx.gz", "1138_bus.mtx", "odd.npz", "HB/lund_a.tar.gz", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "INDEX.csv").write_text("name,family\nodd,special\n")
    assert sorted(matrix_files([tmp_path]).values()) == ["1138_bus", "HB", "bcsstk", "special"]


@pytest.mark.parametrize(
    "ending", [".mtx", ".mtx.gz", ".mtx.bz2", ".tar.gz", ".npz", ".TGZ", ".rsa.xz", ".mat", ".zip"]
)
def test_every_kind_of_file_is_found_under_its_name(tmp_path, ending):
    (file := tmp_path / f"odd.v2{ending}").touch()
    (tmp_path / "INDEX.csv").write_text("name,family\nodd.v2,special\n")
    assert matrix_files([tmp_path]) == {file: "special"}


@pytest.fixture(scope="module")
def known():
    return list(records.read(SHIPPED_RECORDS, pytest.fail))


@pytest.mark.full
def test_older_records_get_the_calibration_that_their_timings_show(known):
    fresh = replace(known[0], features=known[0].features | {"log_pace": 5.0})
    *derived, kept = older.calibrated([*(r for r in known if "log_pace" not in r.features), fresh])
    by_cpu = {record.cpu: record.features for record in derived}
    zen, xeon = by_cpu["znver4"], by_cpu["skylake-avx512"]
    assert zen["log_pace"] < 0 < xeon["log_pace"] and kept is fresh
    assert xeon["log_gather"] > 0 and "log_gather" not in zen  # which timed no gather
    tiny = [r for r in known if "log_pace" not in r.features and r.features["log_nnz"] < 9]
    assert "log_pace" not in older.calibrated(tiny)[0].features


def test_twins_in_older_records_are_not_learnt(known):
    record = next(r for r in known if r.name == "dlmc_rn50_mp95_b3_g2_1_1")
    left = {plan.method for plan in older.without_twins(record).plans}
    assert {plan.method for plan in record.plans} - left >= {"diagonal", "stencil"}
    grid = next(r for r in known if r.name == "diffusion_300x300")
    assert {"diagonal", "stencil"} <= {plan.method for plan in older.without_twins(grid).plans}


def test_no_model_has_seen_the_family_or_the_processor_that_judges_it(known, monkeypatch):
    some, shipped, lessons = known[::150], model.load(model.SHIPPED), []
    monkeypatch.setattr(quality, "fit", lambda seen, _: lessons.append(seen) or shipped)

    def judge(trained, rival, record):
        assert not any(
            r.family == record.family or r.machine == record.machine for r in lessons[-1]
        )
        return record

    monkeypatch.setattr(quality, "_evaluate", judge)
    found = quality.on_unseen_processors(some)
    assert len(found) == len({record.machine for record in some}) > 1 and sum(
        map(len, found.values())
    ) == len(some)


def test_no_family_is_in_two_folds(known):
    held = [{r.family for r in known if r.digest in fold} for fold in quality.folds(known)]
    assert sorted(family for fold in held for family in fold) == sorted({r.family for r in known})


def test_the_matrices_of_a_single_family_are_held_out_in_turn(known):
    own = [replace(record, family="mine") for record in known[::100]]
    found = quality.folds(own)
    assert len(found) == quality.FOLDS and set.union(*found) == {record.digest for record in own}


def test_stored_trees_predict_what_was_fitted():
    samples = np.random.default_rng(0).random((400, 3)).astype(np.float32)
    goals = 2.0 * (samples[:, 1] > 0.5) - (samples[:, 2] > 0.25)
    seen = []
    trees = fit._boost(samples, goals, (60, 4), relevant=lambda e: seen.append(e.copy()) or e)
    but_last = Trees(trees.offset, trees.inputs[:-1], trees.thresholds[:-1], trees.leaves[:-1])
    assert np.median(abs(goals - but_last.predict(samples) - seen[-1])) < 1e-3
    assert seen[-1].var() < 0.2 * goals.var()
