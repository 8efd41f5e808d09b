"""An operator as text: what was found, tried and chosen, and when that pays for itself."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from specspmv import methods
from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import is_symmetric
from specspmv.analysis.values import COUNTED_VALUES, kind
from specspmv.backends.product import Packed
from specspmv.formats.shared_sums import Loads, SharedSums
from specspmv.formats.slice_loops import SellLoop
from specspmv.methods.method import Parameterised
from specspmv.plan import Plan
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuning.record import Tuning


def explain(tuned: TunedMatrix) -> str:
    """The text of `Operator.explain`."""
    problem, product, tuning = replace(tuned.problem), tuned.product, tuned.tuning
    parts = [part for group in product.phases for part in group]
    total = sum(part.costs.sum() for part in parts) or 1
    entries = max(problem.nnz, 1)
    found = list(_found(problem))
    ours, csr = product.nbytes / entries, problem.nbytes / entries
    lines = [
        *found,
        *tried(tuning, product.plan),
        f"Chosen ({tuning.source}): {describe(product.plan)}, for {product.target.cpu}",
        *(f"  {part.costs.sum() / total:4.0%} of the work: {_loop(part)}" for part in parts),
        f"  {ours:.2f} bytes per nonzero; CSR has {csr:.2f}",
        _payback(tuning),
        compiling(tuning),
    ]
    return "\n".join(lines)


def duration(seconds: float) -> str:
    """Seconds as text, in a unit that suits their size."""
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
    scale, unit = next(((s, u) for s, u in units if seconds >= s), (1e-9, "ns"))
    amount = seconds / scale
    return f"{amount:.3g} {unit}" if amount < 999 else f"{amount:.0f} {unit}"


def describe(plan: Plan, method: Parameterised | None = None) -> str:
    """The method, its threads, and the parameters that differ from their defaults."""
    known = (method or methods.named(plan.method)).parameters
    changed = (f"{name}={s}" for name, s in plan.parameters.items() if s != known[name][0])
    return " ".join([plan.method, f"threads={plan.threads}", *changed])


def _found(problem: Problem) -> Iterator[str]:
    lengths, shape = problem.lengths, f"{problem.rows:,} × {problem.cols:,}"
    yield f"{shape}, {problem.nnz:,} nonzeros, {problem.matrix.dtype}, {problem.semiring}"
    if problem.nnz:
        distinct = kind(replace(problem, changing=False)).distinct
        count = f"over {COUNTED_VALUES}" if distinct > COUNTED_VALUES else distinct
        symmetry = "symmetric" if is_symmetric(problem) else "not symmetric"
        spread = f"{lengths.min():,} to {lengths.max():,} entries, {lengths.mean():.1f} on average"
        yield f"  rows of {spread}; distinct values: {count}; {symmetry}"


def tried(
    tuning: Tuning, chosen: Plan, call: str = "multiply", text: Callable[[Plan], str] = describe
) -> Iterator[str]:
    """A line for each candidate that was timed, the fastest first."""
    if tuning.trials:
        yield f"Candidates ({call}, build):"
    for trial in sorted(tuning.trials, key=lambda trial: trial.seconds):
        times = f"{duration(trial.seconds):>8} {duration(trial.build_seconds):>8}"
        yield f"{'*' if trial.plan == chosen else ' '} {times}  {text(trial.plan)}"


def compiling(tuning: Tuning) -> str:
    """The line that follows the time of a set-up."""
    seconds = tuning.compile_seconds
    return f"Compiling took {duration(seconds)} of that." if seconds else "Nothing was compiled."


def _loop(part: Packed) -> str:
    loop, words = part.loop, [part.label]
    if isinstance(loop, SellLoop):
        words += [f"of {loop.steps}"] * (loop.steps is not None)
        words += [f"in {loop.height} rows"] * (loop.height > 1) + ["(masked)"] * loop.masked
    if isinstance(loop, SharedSums):
        words += [f"({sum(Loads.of(part.arrays)):,} loads)"]
    names = dict.fromkeys(type(encoding).__name__ for encoding in part.encodings)
    stored = ", ".join(re.sub(r"\B([A-Z])", r" \1", name).lower() for name in names)
    return " ".join(words) + (f"; values: {stored}" if stored else "")


def _payback(tuning: Tuning) -> str:
    took = f"Set-up took {duration(tuning.seconds)}"
    if tuning.multiply_seconds is None:
        return f"{took}. The plan was not timed, so there is no break-even count."
    repaid = (
        f"pays for itself after {tuning.break_even:,} multiplies" if tuning.break_even else None
    )
    return (
        f"A multiply takes {duration(tuning.multiply_seconds)}: {tuning.speedup:.1f}× as fast as "
        f"scipy's.\n{took}, and {repaid or 'never pays for itself'}."
    )
