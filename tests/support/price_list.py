"""Made-up entries of the price list, for tests of what is decided by them."""

from specspmv.tuning import prices


def without_direct_solves(patch):
    """They are then too dear to be chosen for speed."""
    patch.setitem(prices.table()["set-ups"], "factors", {"calls": 1e12})


def set_price(patch, name, kind="set-ups", **coefficients):
    """With no coefficients it is free, and so is the pool's code."""
    patch.setitem(prices.table()[kind], name, coefficients)
    patch.setitem(prices.table()["set-ups"], "runtime", {})
