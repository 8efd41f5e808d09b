"""What every test shares: a private cache, compiled code, a clean environment, seeded examples."""

import gc
import os
import subprocess
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings
from hypothesis.internal.conjecture import providers

from specspmv import read
from specspmv.runtime import jit, shipped
from specspmv.runtime.store import Store
from specspmv.tuning import calibration

# Names a folder for the tests to read. The library itself never looks at it.
KEPT_SETTINGS = {"SPECSPMV_TEST_MATRICES"}
RATES = calibration.Rates(cycle=1e-9 / calibration.ENTRY_CYCLES, call=3.3e-7)


def pytest_addoption(parser):
    parser.addoption(
        "--full",
        action="store_true",
        help="also run the slow tests and cases, and a seeded sample of the largest crosses",
    )
    parser.addoption(
        "--rest", action="store_true", help="as --full, without what the default run does"
    )
    parser.addoption(
        "--exhaustive", action="store_true", help="as --full, with whole crosses: it takes hours"
    )
    parser.addoption(
        "--scipy-suite",
        action="store_true",
        help="run the tests that ship with scipy.sparse against our classes and solvers",
    )


def pytest_configure(config):
    config.option.full |= config.option.rest or config.option.exhaustive
    settings.register_profile(
        "seeded",
        max_examples=48 if config.getoption("full") else 12,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("seeded")
    # Or it parses all our source for constants to try, and any edit changes the examples.
    providers.is_local_module_file = lambda path: False
    # For the workers, and every process that a test starts.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each one parses the package anew
    os.environ.pop("PYTEST_ADDOPTS", None)  # or a pytest that a test starts writes our report


def pytest_collection_modifyitems(config, items):
    """Share the cases out between the default run and `--rest`."""
    if config.option.rest:
        spare = {item for item in set(items) - _slow_cases(items) if not _gains_by_flags(item)}
    else:
        spare = set() if config.option.full else _slow_cases(items)
    config.hook.pytest_deselected(items=[item for item in items if item in spare])
    items[:] = [item for item in items if item not in spare]


def _gains_by_flags(item):
    asks = {"thorough", "scipy_tests"}.intersection(item.fixturenames)
    return bool(asks) or is_hypothesis_test(item.function)


def _slow_cases(items):
    """Those with the mark or the fixture `full`, and those that a `thinned` mark can spare."""
    thinned, slow = defaultdict(list), set()
    for item in items:
        if item.get_closest_marker("full") or "full" in item.fixturenames:
            slow.add(item)
        # Cases on a real GPU cost nothing where there is none, and are rare enough to keep.
        elif item.get_closest_marker("thinned") and item.callspec.params.get("cp") != "gpu":
            thinned[item.function].append(item)
    for cross in thinned.values():
        named = cross[0].get_closest_marker("thinned").kwargs
        slow |= set(cross) - (_having(cross, named) if named else _each_choice_once(cross))
    return slow


def _having(cross, named):
    return {item for item in cross if all(item.callspec.params[k] in named[k] for k in named)}


def _each_choice_once(cross):
    """A few of a test's cases, which between them have every value of every argument."""
    choices = {item: [(k, id(v)) for k, v in item.callspec.params.items()] for item in cross}
    unmet, uses, kept = set().union(*choices.values()), Counter(), set()
    while unmet:
        useful = (item for item in cross if unmet.intersection(choices[item]))
        kept.add(item := min(useful, key=lambda item: sum(uses[c] for c in choices[item])))
        uses.update(choices[item])
        unmet.difference_update(choices[item])
    return kept


def pytest_collection_finish():
    """Emitting IR makes objects by the million: spare the collector the ones that stay."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs a POSIX system")


@pytest.fixture(scope="session")
def full(request):
    """Asking for it is the same as the mark `full`."""
    assert request.config.getoption("full"), "only an argument of the test is seen in time"


@pytest.fixture(scope="session")
def thorough(request):
    """For a test that does more under `--full`: whether to. `--rest` runs such a test again."""
    return request.config.getoption("full")


@pytest.fixture
def scipy_tests(request, tmp_path):
    """Run the chosen tests of one of scipy's modules, under a plugin that puts our code in."""
    if not request.config.getoption("--scipy-suite"):
        pytest.skip("needs --scipy-suite")

    def run(module, chosen, plugin):
        here = Path(__file__).parent
        command = [sys.executable, "-m", "pytest", "-q", "-p", plugin, "-k", chosen]
        command += ["-p", "no:cacheprovider", "--pyargs", module]
        folders = str(here / "support"), str(here.parent)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-5000:]
        print(done.stdout.splitlines()[-1])  # the counts, which -rP shows

    return run


@pytest.fixture
def iterating_first(monkeypatch):
    """`Solver` starts on Jacobi, as it does on a matrix that is not quickly factored."""
    monkeypatch.setattr("specspmv.autosolve.policy.BLIND", 0)


@pytest.fixture
def restart(monkeypatch):
    """A function that forgets all loaded code, and gives the list of what is compiled next."""
    compile_object, compiled = jit.compile_object, []

    def counted(routine, target):
        compiled.append(routine)
        return compile_object(routine, target)

    def forget():
        monkeypatch.setattr(jit, "_loaded", weakref.WeakValueDictionary())
        monkeypatch.setattr(jit, "_recent", OrderedDict())
        compiled.clear()
        return compiled

    monkeypatch.setattr(jit, "compile_object", counted)
    return forget


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Read a matrix file that has this content."""
    folder = tmp_path_factory.mktemp("read")

    def load(content, name="a.mtx", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(folder / name, **options)

    return load


@pytest.fixture(scope="module")
def refusal(load):
    """The one line that such a file is refused with."""

    def refusal(content, name="a.mtx"):
        with pytest.raises(ValueError, match=name) as caught:
            load(content, name)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keep tests, and the processes they start, away from the user's cache and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("SPECSPMV_", "OMP_")) and name not in KEPT_SETTINGS:
                patch.delenv(name)
        patch.setenv("SPECSPMV_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # For tests that unset the variable above to reach the default folder.
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("user-cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("user-data")))
        patch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path_factory.mktemp("user-windows")))
        yield


@pytest.fixture(scope="session", autouse=True)
def shipped_file(tmp_path_factory):
    """Tests do not depend on what the build has compiled. Gives the file that has it."""
    with pytest.MonkeyPatch.context() as patch:
        real = shipped.FILE
        patch.setattr(shipped, "FILE", tmp_path_factory.getbasetemp() / "nothing shipped")
        yield real


@pytest.fixture(scope="session", autouse=True)
def real_calibration():
    """Choices must not depend on the clock. Gives the functions that do read it."""
    measures = calibration.measure_rates, calibration._measure_gather.__wrapped__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calibration, "measure_rates", lambda: RATES)
        patch.setattr(calibration, "_measure_gather", lambda context: 1.0)
        yield measures


@pytest.fixture(scope="session", autouse=True)
def shared_code(tmp_path_factory):
    """Have LLVM compile a routine once in a run, whichever worker and whichever cache needs it.

    This lies beneath the library's own caches, which miss and hit just as they would without it.
    """
    folder, compile_object = tmp_path_factory.getbasetemp(), jit.compile_object
    shared = Store((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "shared")

    def compile_once(routine, target):
        key = jit._key(routine, target)
        if (binary := shared.get("code", key)) is None:
            shared.put("code", key, binary := compile_object(routine, target))
        return binary

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "compile_object", compile_once)
        yield
