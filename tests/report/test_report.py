"""The tuning report, the notebook view and the benchmark's plot."""

import base64
import copy
import gc
import json
import pickle
import re
import sys
import weakref
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import awkward
import matplotlib
import numpy as np
import pytest
import scipy.sparse as sp

import specspmv
from specspmv import Plan, gallery
from specspmv.report import figures, measure, page, regions
from specspmv.tools.benchmark import graphblas, mkl, race, speedups
from specspmv.tools.cli import bench, main
from specspmv.tuning.record import Trial, Tuning

MARKUP = "<img src=x onerror=alert(1)> & $\\frac$ 行列"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)
        self.images = [attributes["src"] for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def texts(svg):
    return [node.text for node in ElementTree.parse(svg).findall(".//{*}text")]


def matrices(count):
    """We lose to MKL on the first, and `csr` declines all but that."""
    first = {"scipy": 1, "specspmv": 1.5, "mkl": 3, "csr": 0.4}
    rest = {"scipy": 1, "specspmv": 6, "mkl": 3}
    return [speedups.Speedups(f"m{i}", 99 * (i + 1), rest if i else first) for i in range(count)]


def tuned_of(A, method="hybrid", **options):
    plan = Plan(method) if isinstance(method, str) else method
    return specspmv.tune(A, method=plan, **options)._tuned


def regions_of(A, method="hybrid", **options):
    tuned = tuned_of(A, method, **options)
    return regions.regions(tuned.problem, tuned.product)


@pytest.fixture
def file(tmp_path):
    sp.save_npz(tmp_path / f"{MARKUP}.npz", gallery.poisson(9, 11))
    return str(tmp_path / f"{MARKUP}.npz")


@pytest.fixture
def without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


@pytest.fixture
def without_drawing(monkeypatch):
    """Figures are still made, but not rendered, which is most of a page's time."""
    monkeypatch.setattr(page.canvas, "data_address", lambda figure: "data:,")


@pytest.mark.parametrize("method", specspmv.METHODS)
def test_every_method_puts_each_entry_in_one_region(method):
    A = awkward.matrix("clustered" if method == "hybrid" else "15x17", "random")
    found = regions_of(A, method)
    assert sum(region.nnz for region in found) == A.nnz
    if max(A.shape) <= regions.CELLS:
        assert (sum(region.counts for region in found) == (A.toarray() != 0)).all()


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "complex64"}, {"semiring": "min_plus"}], ids=lambda o: str(o)
)
def test_regions_lie_where_their_rows_are(options):
    band = gallery.banded(600, (0, 1, 2))[:128]
    long_rows = sp.csr_array(np.arange(1.0, 1201).reshape(2, 600))
    long_rows[1, 200:] = 0
    long_rows.eliminate_zeros()
    long_rows.data[-1] = np.nan
    A = sp.vstack([band, long_rows])
    found = regions_of(A, Plan("hybrid", split=512, weight=0), **options)
    rows = {tuple(np.flatnonzero(r.counts.sum(axis=1)).tolist()): r.loop for r in found}
    assert rows.pop((129,)) in ("long rows", "dense rows")
    assert rows == {tuple(range(128)): "stencils", (128,): "split rows"}
    pixels = figures._pixels(found)
    assert len({tuple(pixel) for pixel in pixels[[0, 128, 129], 0]}) == 3
    assert (pixels[0, 100] == 255).all()


def test_unfolding_owns_its_long_rows_beside_a_loop_for_empty_ones():
    A = sp.vstack([sp.csr_array(np.ones((1, 510))), sp.csr_array((600, 510))])
    (region,) = regions_of(A, "unfolding")
    assert (region.loop, region.values, region.nnz) == ("unfolded", "in the code", 510)


@pytest.mark.parametrize("shape", [(1, 1), (1, 200_000), (200_000, 1), (200_000, 200_000)])
def test_the_picture_is_bounded_and_keeps_a_lone_corner(shape):
    A = sp.coo_array(([1.0], ([shape[0] - 1], [shape[1] - 1])), shape=shape)
    found = regions_of(A, "csr")
    (picture,) = figures.sparsity(found, shape).axes[0].images
    pixels = picture.get_array()
    assert max(pixels.shape) <= regions.CELLS
    assert np.count_nonzero(pixels.min(axis=2) < 200) == 1 and pixels[-1, -1].min() < 200


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 3)])
def test_a_matrix_without_entries_says_so(shape):
    shown = Page(page.document(tuned_of(sp.csr_array(shape), "csr"), "empty"))
    assert "no entries" in shown.text and not shown.images


def test_plain_csr_moves_the_bytes_that_scipy_moves():
    A = gallery.poisson(9, 11)
    tuned = tuned_of(A, "csr")
    ours, scipy = measure.traffic(tuned.problem, tuned.product)
    assert ours == scipy == (8 * A.nnz, 4 * (A.nnz + 100), 8 * 2 * 99)


def test_tune_writes_one_self_contained_page_with_the_name_as_text(file, tmp_path, capsys):
    out = tmp_path / "out.html"
    assert main(["tune", file, "--method", "stencil", "--json", "--report", str(out)]) == 0
    printed, html = json.loads(capsys.readouterr().out), out.read_text("utf-8")
    shown = Page(html)
    assert shown.text.count(MARKUP) == 2  # the title and the heading
    assert f"{printed['speedup']:.2f}×" in shown.text
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in shown.tags}
    assert len(shown.images) == 4 and "url(" not in html
    for address in shown.images:
        svg = base64.b64decode(address.removeprefix("data:image/svg+xml;base64,")).decode()
        assert "<svg" in svg and not re.search(r'href="(?!#|data:)', svg)


@pytest.mark.parametrize(
    ("tuning", "said"),
    [
        (Tuning("cache", 0.5, (), 0.25, 0.5), "Each multiply saves 250 ms, so 2 multiplies"),
        (Tuning("forced", 0.5, (), 2e-6, 1e-6), "never repaid"),
        (Tuning("predicted", 0.5), "was predicted"),
    ],
)
def test_a_plan_without_trials_is_still_compared_with_scipy(tuning, said, without_drawing):
    tuned = replace(tuned_of(gallery.poisson(9, 11), "csr"), tuning=tuning)
    shown = Page(page.fragment(tuned, "title"))
    assert said in shown.text and "Every trial" not in shown.text and len(shown.images) == 4


def test_many_trials_are_all_listed_and_the_chart_keeps_the_winner(without_drawing):
    tuned = tuned_of(gallery.poisson(9, 11), "csr")
    trials = tuple(Trial(Plan("unroll", n), n * 1e-6, 0.01) for n in range(1, 31))
    text = Page(page.fragment(replace(tuned, tuning=Tuning("measured", 1, trials, 1, 2)), "")).text
    assert all(f"unroll threads={n}" in text for n in range(1, 31))
    bars = text[text.index("Candidates") : text.index("Every trial")]
    assert "csr (chosen)" in bars and "A rival can show a shorter time" in bars
    assert bars.count("unroll") == page.MOST_BARS - 1


def test_a_tiny_unfolded_matrix_says_what_its_figures_leave_out(without_drawing):
    text = Page(page.fragment(tuned_of(np.eye(3), "unfolding"), "")).text
    assert "cost of its call" in text and "bytes are not counted" in text


def test_shared_sums_are_drawn_with_the_loads_that_they_leave():
    A = sp.kron(gallery.poisson(40).sign(), np.ones((16, 16)))
    share = re.search(r"leaves (0\.\d+) loads", html := page.fragment(tuned_of(A, "cse"), "A"))
    assert 0.05 < float(share[1]) < 0.4 and "with shared sums and without" in html
    assert "Shared sums" not in page.fragment(tuned_of(A), "A")


def test_a_notebook_view_is_drawn_once_until_an_update(without_drawing):
    A = gallery.poisson(9, 11)
    op = specspmv.tune(A, method=Plan("csr"))
    first, tuned = op._repr_html_(), weakref.ref(op._tuned)
    assert "Break-even" in first and "<html" not in first and op._repr_html_() is first
    op.update(2 * A)
    assert op._repr_html_() is not first
    gc.collect()
    assert tuned() is None


def test_copies_and_pickles_have_a_notebook_view():
    op = specspmv.tune(sp.csr_array((3, 3)), method=Plan("csr"))
    for twin in (copy.copy(op), copy.deepcopy(op), pickle.loads(pickle.dumps(op)), op.T.T):
        assert "no entries" in twin._repr_html_()


def test_showing_a_transpose_starts_no_search():
    op = specspmv.tune(gallery.scattered(9, 30, 0.2), method=Plan("csr"))
    held = op.nbytes
    assert op.T._repr_html_() is None and op.nbytes == held


def test_a_notebook_without_matplotlib_falls_back_quietly(without_matplotlib, capsys, recwarn):
    assert specspmv.tune(np.eye(3), method=Plan("csr"))._repr_html_() is None
    assert capsys.readouterr() == ("", "") and not recwarn


@pytest.mark.parametrize(("command", "option"), [("tune", "--report"), ("bench", "--plot")])
class TestRefusedBeforeTheWork:
    @pytest.fixture
    def refusal(self, command, option, file, capsys, monkeypatch):
        def refused(path):
            monkeypatch.setattr(specspmv, "read", lambda *_: pytest.fail("the work began"))
            assert main([command, file, option, str(path)]) == 1
            (line,) = capsys.readouterr().err.splitlines()
            return line

        return refused

    def test_without_matplotlib(self, refusal, tmp_path, without_matplotlib):
        assert "pip install 'specspmv[plot]'" in refusal(tmp_path / "out.svg")
        assert not (tmp_path / "out.svg").exists()

    def test_a_missing_folder(self, refusal, tmp_path):
        assert "out.svg: No such file" in refusal(tmp_path / "missing" / "out.svg")

    def test_a_folder(self, refusal, tmp_path):
        (tmp_path / "out.svg").mkdir()
        assert "Is a directory" in refusal(tmp_path / "out.svg")

    def test_the_matrix_itself(self, refusal, file):
        assert re.search("overwrite the matrix|must end in .svg, .png, .pdf", refusal(file))


def test_a_failed_run_leaves_the_output_path_as_it_was(tmp_path):
    (tmp_path / "old.html").write_text("kept")
    for name in ("old.html", "new.html"):
        assert main(["tune", str(tmp_path / "missing.mtx"), "--report", str(tmp_path / name)]) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_bench_plots_with_the_name_as_text(file, tmp_path, monkeypatch, capsys):
    for peer in (mkl, graphblas):  # they would leave their OpenMP runtimes in this process
        monkeypatch.setattr(peer, "is_installed", lambda: False)
    monkeypatch.setattr(bench, "memory_bandwidth", lambda threads: 1e10)
    monkeypatch.setattr(race, "TURN_SECONDS", 0)
    quick = ["--method", "csr", "--effort", "predict", "--json"]
    assert main(["bench", file, *quick, "--plot", str(tmp_path / "out.svg")]) == 0
    mean = json.loads(capsys.readouterr().out)["means"]["default"]["over_scipy"]
    shown = texts(tmp_path / "out.svg")
    assert {f"{mean:.2f}×", "specspmv", "csr only"} <= set(shown)
    assert any(text.endswith(f"{MARKUP[-20:]}.npz") for text in shown)


def test_a_few_matrices_are_named_and_a_partial_mean_says_so(tmp_path):
    speedups.plot(tmp_path / "out.svg", matrices(3), ("scipy", "mkl"), "machine")
    assert {"m0", "m1", "m2", "0.40× on 1", "machine"} <= set(texts(tmp_path / "out.svg"))


def test_many_matrices_make_a_small_chart_that_counts_the_losses(tmp_path):
    speedups.plot(tmp_path / "out.svg", matrices(175), ("scipy", "mkl"), "machine")
    assert "Over the best other library: 1.98×, slower on 1" in texts(tmp_path / "out.svg")
    svg = (tmp_path / "out.svg").read_text("utf-8")
    assert len(svg) < 80_000 and "prefers-color-scheme:dark" in svg


def test_a_user_s_matplotlib_settings_neither_change_the_chart_nor_are_changed(tmp_path):
    speedups.plot(tmp_path / "plain.svg", matrices(1), ("scipy", "mkl"), "machine")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "font.size": 30}):
        speedups.plot(tmp_path / "styled.svg", matrices(1), ("scipy", "mkl"), "machine")
        assert matplotlib.rcParams["font.size"] == 30
    assert (tmp_path / "plain.svg").read_bytes() == (tmp_path / "styled.svg").read_bytes()


@pytest.mark.parametrize(("name", "magic"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_the_suffix_decides_the_format(name, magic, tmp_path):
    speedups.plot(tmp_path / name, matrices(1), ("scipy", "mkl"), MARKUP)
    assert (tmp_path / name).read_bytes().startswith(magic)
