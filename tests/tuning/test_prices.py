"""The price list and the pay-back rule, on made-up rates."""

import numpy as np
import pytest
import scipy.sparse as sp

from specspmv import gallery
from specspmv.runtime.context import Context
from specspmv.tuning import prices
from specspmv.tuning.calibration import Rates
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Price, Prices, Size

SIZE, RATES = Size(100_000, 700_000, 8, 2), Rates(3e-10, 2e-7)


def everything(listed):
    found = [listed.operation(name) for name in prices.table()["operations"]]
    return found + [listed.setup(name).seconds for name in prices.table()["set-ups"]]


def test_a_machine_half_as_fast_has_twice_every_price():
    fast, slow = (Prices(SIZE, Rates(*(k * r for r in RATES)), lambda _: "absent") for k in (1, 2))
    assert min(everything(fast)) > 0
    assert everything(slow) == pytest.approx([2 * seconds for seconds in everything(fast)])


def test_no_price_falls_with_size_or_rises_with_threads_on_a_large_matrix():
    def at(**changes):
        return everything(Prices(SIZE._replace(**changes), RATES, lambda _: "loaded"))

    for less, more in (at(), at(rows=10**6, nnz=7 * 10**6)), (at(threads=16), at()):
        assert all(a <= b for a, b in zip(less, more, strict=True))


def test_no_operation_is_free_on_an_empty_matrix():
    listed = Prices(Size(0, 0, 8, 1), RATES, lambda _: "loaded")
    assert all(listed.operation(name) > 0 for name in prices.table()["operations"])


@pytest.mark.parametrize("format", ["csr", "csc", "bsr", "coo"])
@pytest.mark.parametrize(
    ("lengths", "uneven"),
    [([], 0), ([2], 0), ([2] * 3001, 0), ([1, 2] * 1500, 1), ([1, 1, 2], 0.5)],
)
def test_a_size_has_the_share_of_uneven_rows(format, lengths, uneven):
    A = sp.csr_array(np.arange(2) < np.array(lengths, int)[:, None], dtype=float)
    given = {"csr": A, "csc": A.T, "bsr": A.tobsr((1, 1)), "coo": A.tocoo()}[format]
    assert Size.of(given, Context.of(1)).uneven == (0 if format == "coo" else uneven)


@pytest.mark.parametrize("nnz", [10**5, 10**8])
@pytest.mark.parametrize("uneven", [0, 1])
def test_a_prediction_gains_on_the_packing(nnz, uneven):
    size = Size(10**4, nnz, 8, 2, uneven=uneven)
    assert prices.share("predict", size) < prices.share("packing", size)


def test_a_set_up_is_dearer_the_further_away_its_code_is(tmp_path, monkeypatch):
    A, context = gallery.poisson(30, 30), Context.of(1, tmp_path)
    monkeypatch.setattr(prices.pool, "readiness", lambda context: "loaded")
    monkeypatch.setattr(prices, "_loaded", {})
    absent = Prices.of(A, context).setup("amg")
    assert Prices.of(A, Context.of(1, False)).setup("amg") == (absent.seconds, 0)
    prices.note_code(context, "d", "amg")
    loaded = Prices.of(A, context).setup("amg")
    assert Prices.of(A.astype("D"), context).setup("amg").kept == absent.kept
    prices._loaded.clear()  # as in the next process
    stored = Prices.of(A, context).setup("amg")
    assert loaded.seconds < stored.seconds == pytest.approx(absent.seconds - absent.kept)
    assert loaded.kept == stored.kept == 0 < absent.kept


@pytest.mark.parametrize("saving", [0.01, 0.3, 0.99])
@pytest.mark.parametrize("price", [0.5, 7, 100])
def test_buying_by_the_work_so_far_takes_at_most_twice_the_best_choice(saving, price):
    total, is_bought = 0.0, False
    for done in range(20_000):
        if not is_bought and repays(Price(price, kept=price / 2), past=done * saving):
            total, is_bought = total + price, True
        total += 1 - saving * is_bought
        assert total <= 2 * min(done + 1, price + (done + 1) * (1 - saving)) + 1
    assert is_bought


def test_announced_work_need_not_repay_what_the_cache_keeps():
    price = Price(3.0, kept=2.0)
    assert repays(price, future=1.1) and not repays(price, future=0.9)
    assert repays(price, past=3.1) and not repays(price, past=2.9)


def test_a_cache_that_cannot_be_written_is_not_counted_on_to_keep_code(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(prices, "_loaded", {})
    assert Prices.of(gallery.poisson(30), Context.of(1, tmp_path / "file")).setup("amg").kept == 0


def test_the_general_loops_gain_more_on_more_threads_and_every_move_gains_something():
    one, many = (prices.Size(10**5, 10**6, 8, threads) for threads in (1, 16))
    assert prices.share("general", many) < prices.share("general", one) / 4
    hardest = prices.Size(10**8, 10**8, 8, 1)
    assert all(prices.share(name, hardest) < 1 for name in prices.table()["shares"])
