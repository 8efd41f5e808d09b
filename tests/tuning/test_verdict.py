"""The verdict on a new model, from its shares and its rivals'."""

from types import SimpleNamespace

import pytest

from specspmv.tuning.training.quality import NEW, SHIPPED_MODEL, USUAL, Evaluation
from specspmv.tuning.training.verdict import Lead, leads, verdict


def judged(*shares, digests="abcdefgh"):
    """The new model has the `shares`, the shipped one 0.9 and hybrid 0.8."""
    return [
        Evaluation(SimpleNamespace(digest=d), {NEW: s, SHIPPED_MODEL: 0.9, USUAL: 0.8}, True, {})
        for d, s in zip(digests, shares, strict=False)
    ]


@pytest.mark.parametrize(
    ("shares", "words"),
    [
        ((0.95, 0.96, 0.94), "is better than the shipped one (+5.6% ± 1.2%), and better than"),
        ((0.86, 0.94, 0.89), "is no worse than the shipped one (-0.4% ± 5.2%), and better than"),
        ((0.6, 1.0, 0.9), "is worse than the shipped one (-9.5% ± 31.1%), and no worse than"),
        ((0.899,), "is worse than the shipped one (-0.1%), and no worse than always taking"),
    ],
)
def test_noise_excuses_only_a_small_loss_and_proves_no_gain(shares, words):
    assert words in verdict(leads(judged(*shares)))


def test_many_records_of_one_matrix_do_not_make_a_lead_look_certain():
    assert Lead.over(USUAL, judged(0.9, 0.9, 0.9, digests="aaa")).noise is None
