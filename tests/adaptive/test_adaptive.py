"""The policy that moves a product between tiers, on scripted kernels and a scripted clock."""

import math

import numpy as np
import pytest
import scipy.sparse as sp

from specspmv import gallery
from specspmv.adaptive import kernels as tiers
from specspmv.adaptive.account import Account, Spare
from specspmv.adaptive.product import AdaptiveProduct
from specspmv.adaptive.tiers import Tier, Work
from specspmv.runtime.context import Context
from specspmv.tuning import prices
from specspmv.tuning.prices import Price, Prices
from specspmv.tuning.tuner import Tuner

X = np.ones(3)
TUNER = Tuner("measure", None)
UNPACKED = [tier for tier in Tier if tier is not Tier.PACKED]


class Script:
    """Kernels that only advance a clock: by `costs` to be built, and by `times` to multiply.

    Those are for the tiers of a small matrix. A large one has `packing`: a time and a cost.
    """

    slowness = 1

    def __init__(self, times, costs, packing=None):
        self.times = dict(zip(UNPACKED, times, strict=False))
        self.costs = dict(zip(UNPACKED, [0, *costs], strict=False))
        if packing:
            self.times[Tier.PACKED], self.costs[Tier.PACKED] = packing
        self.now, self.built, self.changed, self.comparisons = 0.0, [], False, 0
        self.product = self.adaptive()

    def adaptive(self, account=None):
        return AdaptiveProduct(self, account, clock=lambda: self.now)

    def run(self, products):
        for _ in range(products):
            self.product.multiply(X)
        return self.product.tier(X)

    def tiers(self, work):
        return sorted(self.times)[1:]

    def is_live(self, tier, work):
        return tier is Tier.GENERAL

    def gain(self, tier, work):
        predicted = 0.25 if Tier.PACKED in self.times else 0.5
        return [0, 0.5, 0.33, predicted, 0.11][tier]

    def price(self, tier, work, limit):
        return Price(self.costs[tier])

    def scipy_forecast(self):
        return self.times[Tier.SCIPY] / self.slowness

    def head_start(self, tier, work):
        return None

    def build(self, tier, work):
        def multiply(x):
            self.now += self.times[tier]
            return x

        self.now += self.costs[tier]
        self.built.append(tier)
        return None if self.times[tier] is None else multiply

    def has_changed(self):
        self.comparisons += 1
        self.now += self.times[0]
        changed, self.changed = self.changed, False
        return changed

    def comparison(self):
        def is_current():
            self.now += self.times[0]
            return not self.changed

        return is_current

    def forget(self):
        pass


def usual(scipy, general=0.005, speeds=(2, 4, 4.5), packs=False):
    """Packing gives a speed halfway between those of the general and the predicted kernels."""
    packing = (2 * scipy / sum(speeds[:2]), general + 8 * scipy) if packs else None
    costs = general + 2 * scipy, 0.03 + 25 * scipy, 0.25 + 120 * scipy
    return Script([scipy, *(scipy / speed for speed in speeds)], costs, packing)


def budget(products, scipy):
    return (1.2 * products + 8) * scipy + 0.005


@pytest.mark.parametrize("scipy", [1e-5, 1e-3, 0.1])
@pytest.mark.parametrize("general", [0.001, 0.1], ids=["loaded", "to compile"])
@pytest.mark.parametrize("speeds", [(2, 4, 4.5), (1, 1, 1), (0.9, 0.9, 0.9)])
@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.thinned
def test_the_total_is_within_budget_after_any_number_of_products(scipy, general, speeds, packs):
    script = usual(scipy, general, speeds, packs)
    for products in range(1, 3000):
        script.run(1)
        assert script.now <= budget(products, scipy)


@pytest.mark.parametrize(("products", "lead"), [(100, 1.2), (1000, 2.3), (10_000, 3.5)])
@pytest.mark.parametrize("packs", [False, True])
def test_longer_jobs_gain_more(products, lead, packs):
    script = usual(1e-3, packs=packs)
    script.run(products)
    assert products * 1e-3 / script.now > lead


@pytest.mark.parametrize("offered", [UNPACKED, list(Tier)], ids=["small", "large"])
def test_each_tier_is_bought_once_and_in_turn(offered):
    script = usual(1e-3, packs=Tier.PACKED in offered)
    assert script.run(1) == Tier.SCIPY
    assert script.run(20_000) == Tier.MEASURED
    assert script.built == offered


def test_a_copy_goes_once_it_is_outrun_but_stays_if_the_next_is_slower():
    def kept(speeds):
        script = usual(1e-3, speeds=speeds, packs=True)
        script.times[Tier.PACKED] = 1e-3 / 3
        script.run(20_000)
        assert set(script.built) == set(Tier)
        ((tier_set, _),) = script.product.progress()
        return [kernel.tier for kernel in tier_set.built]

    assert kept((2, 4, 4.5)) == [Tier.SCIPY, Tier.GENERAL, Tier.MEASURED]
    assert kept((2, 2.5, 2.5)) == [Tier.SCIPY, Tier.GENERAL, Tier.PACKED]


def test_a_dozen_long_products_leave_scipy_after_the_first_on_an_empty_cache():
    assert Script([0.08, 0.02], [0.15]).run(2) == Tier.GENERAL


def test_a_cold_first_product_does_not_hide_a_slower_tier():
    script = Script([3e-3, 1e-3], [0.001])
    script.run(1)
    script.times[Tier.SCIPY] = 5e-4
    script.run(30)
    assert Tier.GENERAL in script.built
    assert script.product.tier(X) == Tier.SCIPY


def test_a_slower_tier_is_dropped_and_seldom_tried_again():
    script = Script([1e-3, 2e-3], [0.001])
    assert script.run(30) == Tier.SCIPY and script.built == [Tier.SCIPY, Tier.GENERAL]
    script.run(1000)
    assert script.built.count(Tier.GENERAL) <= 3


def test_a_tier_that_slows_down_later_is_dropped_and_can_come_back():
    script = Script([1e-3, 5e-4], [0.001])
    assert script.run(100) == Tier.GENERAL
    script.times[1] = 3e-3
    assert script.run(30) == Tier.SCIPY
    script.times[1] = 5e-4
    assert script.run(2000) == Tier.GENERAL


def test_a_tier_that_does_not_apply_is_not_asked_for_again():
    script = Script([1e-3, None, 2e-4], [0.001, 0.05])
    assert script.run(1000) == Tier.PREDICTED and script.built == UNPACKED[:3]


def test_few_products_are_timed():
    script, readings = usual(1e-5), []
    script.product = AdaptiveProduct(script, clock=lambda: readings.append(0) or script.now)
    script.run(10_000)
    assert len(readings) < 500


def test_a_matrix_exposed_before_every_product_is_never_compared():
    script = usual(1e-3)
    assert script.run(1000) == Tier.PREDICTED
    comparisons = script.comparisons
    for _ in range(500):
        script.product.expose()
        assert script.run(1) == Tier.GENERAL
    assert script.comparisons == comparisons
    assert script.run(50) == Tier.PREDICTED and script.built.count(Tier.PREDICTED) == 1


def test_a_matrix_that_changes_often_stays_on_its_live_arrays():
    script = usual(1e-3)
    for _ in range(100):
        script.product.expose()
        script.changed = True
        script.run(40)
    assert script.built.count(Tier.PREDICTED) <= 1 and script.now < 0.55 * 4000 * 1e-3


@pytest.mark.parametrize("warming", [0, 1000], ids=["from the start", "once tuned"])
def test_an_addressed_matrix_stays_on_its_live_arrays_if_they_beat_a_checksum(warming):
    script, addressed = usual(1e-3), []
    script.product = AdaptiveProduct(
        script, is_addressed=lambda: bool(addressed), clock=lambda: script.now
    )
    script.run(warming)
    addressed.append(True)
    script.product.expose()
    start, bought = script.now, script.built.count(Tier.PREDICTED)
    assert script.run(5000) == Tier.GENERAL
    assert script.built.count(Tier.PREDICTED) == bought and script.now - start < 0.51 * 5000 * 1e-3


def test_new_arrays_bring_no_new_allowance():
    script, account = Script([1e-3, 1e-3], [0.004]), Account()
    for _ in range(200):
        script.product = script.adaptive(account)
        script.run(3)
    assert script.now <= budget(600, 1e-3)


def test_many_matrices_spend_the_spare_seconds_once():
    script, spare = Script([2e-4, 2e-4], [0.003]), Spare()
    script.price = lambda *_: Price(0.003, kept=0.003)  # so that only credit holds it back
    for _ in range(200):
        script.product = script.adaptive(Account(spare))
        script.run(3)
    assert 1 <= script.built.count(Tier.GENERAL) <= 2


def test_spare_seconds_that_are_earned_back_serve_other_matrices():
    spare = Spare()
    first, second = Account(spare), Account(spare)
    whole = second.credit
    first.add(-0.003)
    assert first.credit == second.credit == pytest.approx(whole - 0.003)
    first.earn(with_scipy=0.01, spent=0.005)
    assert first.credit > second.credit == pytest.approx(whole)


def test_every_product_is_counted_on_its_tier_even_once_that_is_dropped():
    script, counts, build = usual(1e-4), [0] * len(Tier), Script.build

    def counted(tier, work):
        run = build(script, tier, work)
        return lambda x: counts.__setitem__(tier, counts[tier] + 1) or run(x)

    script.build = counted
    assert script.run(2003) == Tier.PREDICTED
    script.product.expose()
    script.changed = True
    script.run(101)
    ((tier_set, _),) = script.product.progress()
    assert [tier_set.products(tier) for tier in Tier] == counts
    costs = script.costs[Tier.GENERAL] + script.costs[Tier.PREDICTED]
    assert script.product.account.building == pytest.approx(costs)


def test_the_price_depends_on_where_the_code_is(tmp_path, monkeypatch):
    A = gallery.diffusion(4, 4)
    work, context = Work(False, (16, 11), A.dtype), Context.of(1, tmp_path)

    def price():
        return tiers.MatrixKernels(A, context, TUNER).price(Tier.GENERAL, work, math.inf).seconds

    monkeypatch.setattr(prices, "_loaded", {})
    to_compile = price()
    tiers.MatrixKernels(A, context, TUNER).build(Tier.GENERAL, work)
    in_memory = price()
    prices._loaded.clear()
    assert in_memory == Prices.of(A, context).work("general") < price() < to_compile / 3


def test_the_price_depends_on_what_the_cache_has_decided(tmp_path, monkeypatch):
    A, context = gallery.diffusion(4, 4), Context.of(1, tmp_path)
    work, other = Work(False, (16,), A.dtype), sp.eye_array(16, format="csr")

    def kernels(matrix):
        made = tiers.MatrixKernels(matrix, context, TUNER)
        made.has_changed()
        return made

    def price(matrix):
        return kernels(matrix).price(Tier.PREDICTED, work, math.inf)

    monkeypatch.setattr(prices, "_loaded", {})
    cold = price(other)
    kernels(A).build(Tier.PREDICTED, work)
    assert price(A) == Prices.of(A, context).setup("recall")
    assert price(A) < price(other) == Prices.of(other, context).setup("predict") < cold


@pytest.mark.parametrize("first", [1e-3, 3.9e-3], ids=["warm", "cold"])
def test_a_slow_copy_does_not_hold_the_first_tier_back(first):
    script = usual(1e-3, general=0.001)
    script.product, script.times[Tier.SCIPY] = script.adaptive(Account(balance=-1.0)), first
    script.run(1)
    script.times[Tier.SCIPY] = 1e-3
    assert script.run(9) == Tier.GENERAL


@pytest.mark.parametrize(("speed", "tier"), [(2, Tier.GENERAL), (0.9, Tier.SCIPY)])
def test_a_new_count_of_vectors_starts_on_a_tier_only_if_another_has_gained_by_it(speed, tier):
    script = usual(1e-3, general=0.001, speeds=(speed,))
    for _ in range(20):
        script.product.multiply(np.ones((3, 4)))
    script.product.multiply(block := np.ones((3, 5)))
    assert script.product.tier(block) == tier


@pytest.mark.parametrize(("vectors", "tier"), [(15, Tier.SCIPY), (16, Tier.GENERAL)])
def test_the_first_product_with_a_wide_block_need_not_run_on_scipy(vectors, tier):
    script = usual(1e-3, general=0.001, speeds=(2,))
    script.product.multiply(block := np.ones((3, vectors)))
    assert script.product.tier(block) == tier


def test_a_copy_waits_longer_where_scipy_is_slower_than_forecast():
    def products_before_packing(slowness):
        machine = Script([1e-3, 5e-4], [1e-3], packing=(3e-4, 0.05))
        machine.slowness = slowness
        return next(done for done in range(5000) if machine.run(1) is Tier.PACKED)

    assert products_before_packing(4) / products_before_packing(1) == pytest.approx(2, rel=0.1)
