"""Comparing calls, by a scripted clock."""

import itertools
from collections import Counter

import pytest

from specspmv.runtime import timing


def compared(monkeypatch, **scripts):
    """The slowdowns of calls that take the microseconds of their scripts, and their turns."""
    turns = Counter()
    monkeypatch.setattr(
        timing, "turn", lambda name: turns.update([name]) or next(scripts[name]) / 1e6
    )
    results = timing.compare({name: name for name in scripts})
    return {name: result.slowdown for name, result in results.items()}, turns


def test_a_clear_order_is_confirmed_once_and_a_hopeless_call_is_dropped(monkeypatch):
    steady = {name: itertools.repeat(time) for name, time in {"a": 10, "b": 9, "c": 30}.items()}
    slowdowns, turns = compared(monkeypatch, **steady)
    assert slowdowns == pytest.approx({"a": 1, "b": 0.9, "c": 3})
    assert (turns["b"], turns["c"]) == (timing.SLOW_SPELL + timing.SPELL, timing.SLOW_SPELL)


def test_rounds_go_on_while_the_order_changes(monkeypatch):
    disturbed = itertools.chain([12] * timing.SLOW_SPELL, itertools.repeat(8))
    slowdowns, turns = compared(monkeypatch, a=itertools.repeat(10), b=disturbed)
    assert slowdowns["b"] == pytest.approx(0.8)
    assert turns["b"] == timing.SLOW_SPELL + 2 * timing.SPELL
