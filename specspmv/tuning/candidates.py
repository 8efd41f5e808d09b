"""Which plans are worth trying: each method's own, with the shared parameters filled in."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from specspmv import methods
from specspmv.analysis.problem import Problem, fact
from specspmv.analysis.values import FEW_VALUES, kind
from specspmv.backends.product import can_scale_columns
from specspmv.formats import costs
from specspmv.methods.method import STREAMING, Estimate, Method, Settings
from specspmv.plan import Plan
from specspmv.runtime.target import cache_bytes, host

# A thread needs this much work, in seconds, to have a chance of repaying the hand-over;
# and with this much it is sure to.
SHARE_SECONDS, SAFE_SHARE_SECONDS = 0.4e-6, 40e-6
LIKELY_SHARE_SECONDS = 1e-6
# Only so many methods are varied, and only if estimated within this factor of the best.
VARIED_METHODS, VARIED_SPREAD = 2, 1.4
# A plan is not viable if it takes longer to build than these seconds plus these multiplies.
BUILD_SECONDS, BUILD_MULTIPLIES = 0.6, 1000


@fact
def estimate(problem: Problem, plan: Plan) -> Estimate:
    return methods.named(plan.method).estimate(problem, plan)


def threads_for(problem: Problem, seconds: float) -> int:
    """The threads that are likely to be best for work that takes one thread `seconds`."""
    return max(1, min(problem.threads, int(seconds / LIKELY_SHARE_SECONDS)))


def first_guesses(problem: Problem, chosen: Iterable[Method]) -> list[Plan]:
    """Each method's own candidates on one number of threads, the fastest by estimate first."""
    threads = threads_for(problem, costs.all_listed(problem) * costs.SECONDS)
    plans = [
        method.complete(Plan(method.name, threads, **_shared(problem, method) | settings))
        for method in chosen
        for settings in method.candidates(problem)
    ]
    return sorted(plans, key=lambda plan: estimate(problem, plan))


def viable(problem: Problem, chosen: Collection[Method]) -> dict[Plan, Estimate]:
    """The first guesses, and each single change to those of the likeliest methods.

    A method whose own loop finds nothing to do in this matrix is left out.
    """
    chosen = [method for method in chosen if method.has_own_loop(problem)] or chosen
    guesses = {plan: estimate(problem, plan) for plan in first_guesses(problem, chosen)}
    affordable = {plan: e for plan, e in guesses.items() if e.build < _build_limit(problem)}
    plans = dict(affordable or guesses)
    leaders = list({plan.method: plan for plan in reversed(plans)}.values())
    leaders.sort(key=plans.__getitem__)
    # A favourite with no parameters is slow to build, and must not crowd out those that are not.
    varied = [plan for plan in leaders if plan.parameters][:VARIED_METHODS]
    for leader in dict.fromkeys(leaders[:1] + varied):
        seconds = plans[leader].multiply
        if seconds <= VARIED_SPREAD * plans[(varied or leaders)[0]].multiply:
            counts = thread_counts(problem, leader, seconds / leader.threads)
            for change in (*({"threads": count} for count in counts), *variations(problem, leader)):
                if (plan := leader.replace(**change)) not in plans:
                    plans[plan] = estimate(problem, plan)
    return plans


def _build_limit(problem: Problem) -> float:
    return BUILD_SECONDS + BUILD_MULTIPLIES * costs.all_listed(problem) * costs.SECONDS


def _shared(problem: Problem, method: Method) -> Settings:
    """The first guess at each shared parameter that the method has."""
    guess: Settings = {"indices": "narrow", "values": _value_policies(problem)[0]}
    if costs.beyond_caches(problem):
        guess |= {"prefetch": 128, "alternate": True}
    return {name: setting for name, setting in guess.items() if name in method.parameters}


def _value_policies(problem: Problem) -> list[str]:
    """The ways to store values that could win, likeliest first."""
    if problem.changing:
        return ["plain"]
    values = kind(problem)
    if values.distinct == 1:
        return ["fast"]
    policies = ["fast", "plain"]
    if problem.nbytes > problem.threads * cache_bytes(2):
        policies.append("small")
    if not values.by_row and can_scale_columns(problem):
        policies.insert(0 if values.distinct > FEW_VALUES else 1, "column")
    if values.factors:
        policies.insert(0, "factored")
    return policies


def variations(problem: Problem, plan: Plan) -> Iterator[Settings]:
    """Changes to try in turn on a plan; the cheap and the likely first."""
    method = methods.named(plan.method)
    changes: list[Settings] = []
    if problem.nbytes > 4 * problem.threads * cache_bytes(2):  # nearer, prefetching only costs
        changes += [{"prefetch": distance} for distance in STREAMING["prefetch"]]
    if problem.nbytes > cache_bytes(2):
        changes += [{"alternate": not plan.parameters.get("alternate")}]
    changes += [{"values": policy} for policy in _value_policies(problem)]
    changes += method.variations(problem, plan)
    # AMD's gather is microcode, and takes two to three times as long as the scalar loads.
    if problem.target.simd.has_gather and not host().cpu.startswith("znver"):
        changes.append({"gather": True})
    return (change for change in changes if change.keys() <= method.parameters.keys())


def thread_counts(problem: Problem, plan: Plan, seconds: float) -> list[int]:
    """Other numbers of threads that could beat a plan that takes `seconds`."""
    work = seconds * plan.threads
    most = max(1, min(problem.threads, int(work / SHARE_SECONDS)))
    counts = {most, min(most, 2 * plan.threads), max(1, plan.threads // 2)}
    counts |= {1} if work < SAFE_SHARE_SECONDS else set()
    fewest = min(problem.threads // 2 if problem.threads > 2 else 2, work / SAFE_SHARE_SECONDS)
    return sorted(count for count in counts - {plan.threads} if count >= fewest)
