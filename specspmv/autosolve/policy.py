"""When `Solver` changes its method or its preconditioner.

Every few iterations a solve pauses for a review. That forecasts the iterations which remain, and
asks the pay-back rule whether a stronger preconditioner, or a direct solve, would be quicker.
Convergence is counted in digits: the logarithm of the residual over the goal.

Nothing here reads a clock or a matrix, so the same `Outlook` and `Progress` give the same choice.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from specspmv.autosolve.stages import (
    BLOCK_COLUMNS,
    DIRECT,
    JACOBI_CG,
    PRODUCTS,
    SET_UP,
    DirectCosts,
    Stage,
    StageCosts,
)
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Price

# Jacobi takes this many iterations for a digit, over the root of the least scaled eigenvalue.
DIGIT_ITERATIONS = 1.1
# Where Jacobi takes k iterations, incomplete factors take about FACTORS_SHARE * k**FACTORS_POWER.
FACTORS_SHARE, FACTORS_POWER = 0.5, 0.9
CYCLES_PER_DIGIT = {"amg": 2.0, "saddle": 9.0}  # of multigrid, alone and on a block
PLATEAU = 3.0  # a residual that has not fallen in k iterations is given this many times k more
CYCLES_PLATEAU = 30.0  # the same for multigrid, which falls at once where it suits
RETURN_DOUBT = 3.0  # a stage that was left is believed to be slow for so many times longer
MARGIN = 1.15  # by which a move must promise to win, since it throws away the Krylov space
BLOCK_ITERATIONS = 1.1  # a block takes so many times those of one column, by waiting for the last

# Reviews come after the first iteration, and then so many iterations, or this share, apart.
REVIEW_GAP, REVIEW_SHARE = 4, 0.2
FIRST_FORECAST = 8  # iterations before a forecast is believed

# A stage has stalled if the second half of its iterations has gained fewer digits than this, once
# it has had its patience in products. Conjugate gradients do converge after long plateaus.
STALLED_DIGITS = 0.3
PATIENCE = {"cg": 20_000, "cocg": 10_000, "minres": 10_000, "bicgstab": 3000, "gmres": 3000}
# The products that one with a preconditioner counts as, which also ranks the preconditioners.
STRENGTH = dict.fromkeys((*SET_UP, "given"), 4.0) | {"none": 1.0, "jacobi": 1.05}
STRENGTH |= {"amg": 9.0, "saddle": 10.0}
DIVERGED_DIGITS = 6.0  # lost since the stage's best

# Whatever its forecast, a stage is left once it has taken so many times what another would in all.
REGRET = 2.0
# On the time of a preconditioner that has not been tried, where the slow modes are not smooth.
DOUBT = 6.0
# An analysis that the guess advises against is still made once it has been spent so many times,
# with twice its time still to come, or if factors so many times cheaper than guessed would repay
# it twice.
BEFORE_ANALYSIS, LOWEST_GUESS = 4.0, 3.0

# About the iterations that factors in single precision take as a preconditioner, and the least
# that those of an earlier matrix do.
SINGLE_ITERATIONS, STALE_ITERATIONS = 10, 4
SINGLE_DOUBT = 1.5  # on the time of those in single precision, which may not serve at all
# A direct solve is taken on the survey's word alone if it costs at most so many times a first try.
BLIND = 7.6
TRIAL_SHARE = 0.05  # of a sequence's time, that may go to trying to do without factors


class Outlook(NamedTuple):
    """All that a choice depends on but the convergence so far.

    `eigenvalue` is the survey's guess at the least of the scaled matrix, and `further` solves are
    expected after this one. `digit_iterations` is what the stage took for a digit when it last ran
    on the matrix that it was set up for, or else zero. Earlier stages of this solve have `spent`
    so many seconds, and this one has had `earlier` iterations among them. `paces` has the
    iterations for a digit of the stages that have run. A share of the solves, `renewals`,
    has new values. A preconditioner that `is_named` by the user is not left on a forecast alone.
    A direct solve is charged for the seconds of `analysing` that this solve has spent on it.
    A matrix that `has_rough_modes` has slow ones that no preconditioner is likely to know of.
    `past` has the number of earlier solves, and their seconds with all set-ups.
    """

    costs: StageCosts
    eigenvalue: float
    further: float = 0.0
    digit_iterations: float = 0.0
    spent: float = 0.0
    earlier: int = 0
    paces: Mapping[Stage, float] = {}
    renewals: float = 0.0
    is_named: bool = False
    analysing: float = 0.0
    has_rough_modes: bool = False
    past: tuple[int, float] = 0, 0.0


class Progress(NamedTuple):
    """The fewest digits left to gain at any iteration since the review before."""

    iterations: int
    digits: float


class Switch(NamedTuple):
    """The stage to go on with, or None for whichever follows a failure, and why."""

    stage: Stage | None
    reason: str


def next_review(iterations: int) -> int:
    return iterations + max(REVIEW_GAP, int(REVIEW_SHARE * iterations))


def review(
    stage: Stage, history: Sequence[Progress], others: Collection[Stage], at: Outlook
) -> Switch | None:
    """Whether to leave a stage in mid-solve, for one of the `others` or because it has failed."""
    done, digits = history[-1]
    if done < FIRST_FORECAST or digits <= 0:
        return None
    if digits > min(progress.digits for progress in history) + DIVERGED_DIGITS:
        return Switch(None, "it diverged")
    switch = quicker(stage, history, others, at)
    return switch or (Switch(None, "it stalled") if _has_stalled(stage, history) else None)


def quicker(
    stage: Stage, history: Sequence[Progress], others: Collection[Stage], at: Outlook
) -> Switch | None:
    """The best of the `others` whose set-up is repaid, by the forecast or by the time so far."""
    (done, digits), costs = history[-1], at.costs
    left, staying = forecast(stage, history, at), seconds_to_come(stage, history, at)
    each, offers = costs.iteration(stage), {}
    for other in others:
        if other != DIRECT and not (_is_rival(stage, other, at) and done >= at.earlier):
            continue
        whole = _seconds_of(other, done + left, history[0].digits, at)
        coming, price = (
            _seconds_of(other, left, digits, at) + at.further * whole,
            costs.setup(other),
        )
        doubt = DOUBT if at.has_rough_modes and other != DIRECT and other not in at.paces else 1
        future = 0 if at.is_named else staying - (1 - 1 / MARGIN) * each * left - doubt * coming
        past = each * done / REGRET - doubt * whole
        past += at.spent / REGRET - at.analysing if other == DIRECT else 0
        past *= 1 + at.further
        if other == DIRECT and each * (done + left) > REGRET * whole:
            past = max(past, at.past[1] - at.past[0] * whole)
        if repays(price, past=past / doubt, future=future / doubt):
            offers[other] = doubt * (price.seconds - price.kept + coming)
    if not offers:
        return None
    best = min(offers, key=offers.__getitem__)
    solves = f", with {at.further:.0f} more to solve" if at.further >= 1 else ""
    outlook = f"about {left:.0f} iterations remained{solves}"
    return Switch(best, f"{outlook}: {staying:.2g} s against {offers[best]:.2g} s")


def after_failure(open_stages: Sequence[Stage], costs: StageCosts) -> Stage | None:
    """The next in order, unless its set-up alone is dearer than a direct solve."""
    direct = costs.setup(DIRECT).seconds
    for stage in open_stages:
        if stage == DIRECT:
            return stage if direct < math.inf else None
        if DIRECT not in open_stages or repays(costs.setup(stage), future=direct):
            return stage
    return None


def seconds_to_come(stage: Stage, history: Sequence[Progress], at: Outlook) -> float:
    starting = 0 if history[-1].iterations else at.costs.prices.work("program")
    iterations = products_to_come(stage, history, at) / PRODUCTS[stage.method]
    return starting + at.costs.iteration(stage) * iterations


def pace(stage: Stage, history: Sequence[Progress], at: Outlook) -> float:
    """The iterations for a digit, of a stage that is being left."""
    return forecast(stage, history, at, RETURN_DOUBT) / max(history[-1].digits, 1)


def best_start(paces: Mapping[Stage, float], digits: float, solves: int, at: Outlook) -> Stage:
    """Of the stages that have run, the quickest for so many solves in a later run."""
    at = at._replace(paces=paces)

    def seconds(stage: Stage) -> float:
        setup = at.costs.direct.factors if stage == DIRECT else 0.0
        if stage.preconditioner in SET_UP:
            setup = at.costs.prices.work(stage.preconditioner)
        return setup + solves * _seconds_of(stage, 0, digits, at)

    return min(paces, key=seconds)


def forecast(stage: Stage, history: Sequence[Progress], at: Outlook, doubt: float = 1) -> float:
    """The iterations that remain, at the rate of the second half of those so far.

    A residual often stands still before it falls, so a slow rate says little. It is believed only
    up to what the last solve or the survey leads one to expect, or a multiple of the iterations so
    far if that is more.
    """
    (done, digits), first = history[-1], history[0].digits
    earlier = next((p for p in reversed(history) if 2 * p.iterations <= done), history[0])
    plateau = CYCLES_PLATEAU if stage.preconditioner in CYCLES_PER_DIGIT else PLATEAU
    gained, ceiling = earlier.digits - digits, plateau * (done + at.earlier)
    if at.digit_iterations:
        ceiling = max(ceiling, at.digit_iterations * first - done)
    elif stage.preconditioner != "given":
        jacobi = min(DIGIT_ITERATIONS / math.sqrt(at.eigenvalue) * first, at.costs.prices.size.rows)
        ceiling = max(ceiling, _iterations_of(stage, jacobi, first) - done)
    observed = digits * (done - earlier.iterations) / gained if gained > 0 else math.inf
    return max(min(observed, doubt * ceiling), 0.0)


def products_to_come(stage: Stage, history: Sequence[Progress], at: Outlook) -> float:
    left = forecast(stage, history, at)
    return PRODUCTS[stage.method] * (left + at.further * (history[-1].iterations + left))


def repays_refresh(stage: Stage, history: Sequence[Progress], wasted: float, at: Outlook) -> bool:
    """Whether to remake a preconditioner that was made for an earlier matrix.

    The solves since have `wasted` so many seconds on iterations that a new one would not take.
    """
    done, digits = history[-1]
    if done < FIRST_FORECAST or digits <= 0:
        return False
    excess = forecast(stage, history, at) - at.digit_iterations * digits
    saved = excess * at.costs.iteration(stage)
    return saved > 0 and repays(
        Price(at.costs.prices.work(stage.preconditioner)), past=wasted + saved
    )


def repays_rounding(iterations: float, costs: StageCosts, done: int) -> bool:
    """Whether so many more of cg with Jacobi repay a copy of the matrix in single precision.

    If some are `done`, it also takes a second program.
    """
    saving = replace(costs, single=None).iteration(JACOBI_CG) - costs.iteration(JACOBI_CG)
    program = costs.prices.work("program") if done else 0
    return repays(costs.prices.setup("single"), future=iterations * saving - program)


def repays_block(
    stage: Stage, iterations: float, independence: float, waiting: int, is_set_up: bool, at: Outlook
) -> bool:
    """Whether the next of the `waiting` columns are quicker in a block than in turn.

    One alone takes so many `iterations`, or the share `independence` of them after earlier ones.
    """
    costs = replace(at.costs, kernels="packing")
    alone, padding = (
        iterations * costs.iteration(stage),
        BLOCK_COLUMNS / min(waiting, BLOCK_COLUMNS),
    )
    together = alone * costs.block_share(stage) * BLOCK_ITERATIONS * padding
    handling = costs.iteration(stage)  # about, to move a column in and out and to check it
    saved = (independence * alone - MARGIN * together - handling) * max(waiting, at.further)
    return repays(Price(0.0) if is_set_up else costs.prices.setup("block"), future=saved)


def is_quick_beside_a_try(seconds: float, stage: Stage, costs: StageCosts) -> bool:
    """Whether a direct solve of so many seconds needs no iterations to bear the survey out."""
    return seconds < BLIND * (
        costs.prices.work("program") + FIRST_FORECAST * costs.iteration(stage)
    )


def is_worth_guessing(stage: Stage, history: Sequence[Progress], least: float, at: Outlook) -> bool:
    """Whether a direct solve, which takes `least` seconds at the least, might be chosen."""
    to_come = 0 if at.is_named else seconds_to_come(stage, history, at)
    return max(to_come, _wasted(stage, history, at), at.past[1]) > least


def is_worth_analysing(stage: Stage, history: Sequence[Progress], at: Outlook) -> bool:
    """Whether to look for a lower price than the guess, which is far too high for some graphs."""
    analysis, factors, _ = at.costs.direct
    solves = (1 + at.further) * _seconds_of(DIRECT, 0, 0, at)
    staying = seconds_to_come(stage, history, at)
    hope = staying - (factors + solves) / LOWEST_GUESS
    past = min(_wasted(stage, history, at) / BEFORE_ANALYSIS, staying / 2)
    return repays(Price(analysis), past=past, future=0 if at.is_named else hope / 2)


def iterations_before_factoring(costs: DirectCosts, iteration: float, wasted: float) -> int:
    """How many a solve may take on inexact factors, which have `wasted` so many seconds so far.

    `iteration` is the seconds of one without its preconditioner.
    """
    affordable = int((costs.factors - wasted) / (costs.solve + iteration))
    return affordable if affordable >= STALE_ITERATIONS else 0


def prefers_single(double: DirectCosts, single: DirectCosts, solves: float) -> bool:
    """Whether factors in single precision, with their iterations, are quicker for these solves."""
    iterating = SINGLE_ITERATIONS * single.solve * solves
    return SINGLE_DOUBT * single.factors + iterating < double.factors + double.solve * solves


def is_trial_due(seconds: float, costs: StageCosts) -> bool:
    """Whether a sequence, after so long on direct solves, is to see if iterating is now quicker."""
    trial = (
        REGRET * (costs.direct.factors + costs.direct.solve) + costs.prices.setup("program").seconds
    )
    return repays(Price(trial), past=TRIAL_SHARE * seconds)


def is_stuck(stage: Stage, history: Sequence[Progress]) -> bool:
    """Whether multigrid, which should gain in every cycle, has stopped doing so."""
    is_due = stage.preconditioner == "amg" and history[-1].iterations >= FIRST_FORECAST
    return is_due and _recent_gain(history) < STALLED_DIGITS


def _wasted(stage: Stage, history: Sequence[Progress], at: Outlook) -> float:
    return (at.spent + history[-1].iterations * at.costs.iteration(stage)) * (1 + at.further)


def _is_rival(stage: Stage, other: Stage, at: Outlook) -> bool:
    """One that has run, or else a stronger preconditioner for the same method."""
    if other in at.paces:
        return at.paces[other] < math.inf
    methods = (stage.method, "gmres") if stage.method == "minres" else (stage.method,)
    is_stronger = STRENGTH[other.preconditioner] > STRENGTH[stage.preconditioner]
    return other.method in methods and is_stronger


def _seconds_of(stage: Stage, jacobi: float, digits: float, at: Outlook) -> float:
    """Of one solve, without the first set-up."""
    if stage == DIRECT:
        _, factors, solve = at.costs.direct
        return solve + (at.renewals and at.renewals * factors)
    known = at.paces.get(stage)
    iterations = _iterations_of(stage, jacobi, digits) if known is None else known * digits
    return iterations * at.costs.iteration(stage)


def _iterations_of(stage: Stage, jacobi: float, digits: float) -> float:
    """A stage's iterations for so many digits, for which Jacobi takes `jacobi`."""
    if stage.preconditioner in CYCLES_PER_DIGIT:
        return CYCLES_PER_DIGIT[stage.preconditioner] * digits / PRODUCTS[stage.method]
    if stage.preconditioner in SET_UP:
        return float(FACTORS_SHARE * max(jacobi, 0.0) ** FACTORS_POWER)
    return jacobi


def _has_stalled(stage: Stage, history: Sequence[Progress]) -> bool:
    products = history[-1].iterations * PRODUCTS[stage.method] * STRENGTH[stage.preconditioner]
    return products >= PATIENCE[stage.method] and _recent_gain(history) < STALLED_DIGITS


def _recent_gain(history: Sequence[Progress]) -> float:
    """The digits of the second half of the iterations."""
    done = history[-1].iterations
    before = min(p.digits for p in history if 2 * p.iterations <= done)
    return before - min(p.digits for p in history)
