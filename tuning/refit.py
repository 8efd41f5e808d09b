"""Refit specspmv's prices and loop costs, and report each forecast beside its measured time.

    python tuning/refit.py prices MATRIX_OR_FOLDER... [--every 2] [--write]
    python tuning/refit.py cycles MATRIX_OR_FOLDER...

`prices` is for specspmv/tuning/prices.json, and `cycles` for the constants of
specspmv/formats/costs.py. Either time is a sum of counts, each times a coefficient that is not
negative. The fit finds those with the least error in the time's logarithm.
"""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import loop_cycles
import numpy as np
import price_timing
from price_cases import PARALLEL, SERIAL, TRAITS
from price_timing import Sample
from scipy.optimize import least_squares, nnls

from specspmv.analysis.problem import Problem
from specspmv.matrix.canonical import canonical
from specspmv.matrix.files.kinds import holds_matrix
from specspmv.runtime import target
from specspmv.runtime.context import Context
from specspmv.tuned.explain import duration
from specspmv.tuning import prices

CLOSE = 1.5  # a forecast is good if it is within this factor of the measured time
OUTLIER = 0.3  # an error in the logarithm beyond this counts in proportion, not squared
NEGLIGIBLE = 0.005  # a term that is never this share of a forecast is left out
LEAST = {"operations": {"calls": 1.0}}  # unless fitted, since times are divided by these prices

Coefficients = Mapping[str, float]


def forecast(sample: Sample, coefficients: Coefficients) -> float:
    return sum(count * coefficients.get(term, 0) for term, count in sample.counts.items())


def fit(samples: Sequence[Sample], admits: Callable[[str], bool] = bool) -> dict[str, float]:
    """The coefficients of the terms that it `admits`, and that matter in the samples."""
    found = {term for sample in samples for term, count in sample.counts.items() if count}
    terms = sorted(filter(admits, found))
    shares = np.array([[s.counts.get(term, 0) / s.measured for term in terms] for s in samples])
    shares /= (scales := shares.max(axis=0))
    start = nnls(shares, np.ones(len(samples)))[0] + 1e-6
    options = {"bounds": (0, np.inf), "loss": "soft_l1", "f_scale": OUTLIER}
    best = least_squares(lambda x: np.log(shares @ x), start, **options).x
    matters = (shares * best / (shares @ best)[:, None]).max(axis=0) > NEGLIGIBLE
    return {
        t: float(f"{c:.4g}") for t, c, m in zip(terms, best / scales, matters, strict=True) if m
    }


def hits(samples: Sequence[Sample], coefficients: Coefficients) -> int:
    return sum(1 / CLOSE <= forecast(s, coefficients) / s.measured <= CLOSE for s in samples)


def report(
    groups: Mapping[str, Sequence[Sample]], *lists: Mapping[str, Coefficients], unit: str = "s"
) -> Iterator[str]:
    """A line for each price: its middle case, and the good forecasts of each list."""
    text = duration if unit == "s" else "{:.3g}".format
    yield f"{'':30}{'cases':>6}{'measured':>10}{'forecast':>10}{'good':>7}{'refitted':>9}"
    totals = np.zeros(len(lists))
    for name, samples in groups.items():
        middle = sorted(samples, key=lambda sample: sample.measured)[len(samples) // 2]
        totals += (good := np.array([hits(samples, each.get(name, {})) for each in lists]))
        times = text(middle.measured), text(forecast(middle, lists[0].get(name, {})))
        yield _line(name, len(samples), times, good)
    yield _line("all", sum(map(len, groups.values())), ("", ""), totals)


def _line(name: str, cases: int, times: tuple[str, str], good: np.ndarray) -> str:
    present, refitted = good / max(cases, 1)
    return f"{name:30}{cases:6}{times[0]:>10}{times[1]:>10}{present:7.0%}{refitted:9.0%}"


def refit_prices(files: Sequence[Path], options: argparse.Namespace) -> None:
    kept = options.samples
    if files:
        with kept.open("a") as output:
            for sample in price_timing.measure(files, options.cold_every, options.only):
                print(json.dumps(sample), file=output, flush=True)
    groups: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for sample in _one_for_each_case(Sample(*json.loads(s)) for s in kept.read_text().splitlines()):
        groups[sample.kind][sample.name].append(sample)
    present, refitted = prices.table(), {}
    for kind, unit in {"operations": "s", "set-ups": "s", "shares": ""}.items():
        refitted[kind] = present[kind] | {
            name: LEAST.get(kind, {})
            | _untimed(present[kind].get(name, {}), found)
            | fit(found, partial(_may_matter, kind, name))
            for name, found in groups[kind].items()
        }
        print(kind, *report(groups[kind], present[kind], refitted[kind], unit=unit), sep="\n")
    if options.write:
        prices.FILE.write_text(_formatted(refitted))


def _one_for_each_case(samples: Iterable[Sample]) -> Iterator[Sample]:
    """A case that was timed several times gets the geometric means of its times and its rates."""
    cases = defaultdict(list)
    for sample in samples:
        cases[sample.kind, sample.name, sample.matrix, *sample.counts].append(sample)
    for runs in cases.values():
        counts = {
            term: count and geometric_mean(run.counts[term] for run in runs)
            for term, count in runs[0].counts.items()
        }
        yield runs[0]._replace(counts=counts, measured=geometric_mean(run.measured for run in runs))


def _untimed(present: Coefficients, samples: Sequence[Sample]) -> dict[str, float]:
    """The present prices of loading and compiling, where no sample says anything of them."""
    terms = {"load", "compile"}.difference(*(sample.counts for sample in samples))
    return {term: present[term] for term in terms if term in present}


def _may_matter(kind: str, name: str, term: str) -> bool:
    """A pass on the pool has no serial part but waiting for memory."""
    if kind == "shares":
        return term in TRAITS.get(name, {"usual"})
    if name in SERIAL and (term.endswith("/ threads") or term == "hand-overs"):
        return False
    if kind == "set-ups":
        return term != "hand-overs"
    is_serial = not term.startswith(("far ", "calls", "hand-overs")) and "/ threads" not in term
    return not (term.startswith("sampled") or (name in PARALLEL and is_serial))


def _formatted(table: Mapping[str, Mapping[str, object]]) -> str:
    """JSON with a line for each entry."""
    parts = (
        f' "{kind}": {{\n' + ",\n".join(f'  "{k}": {json.dumps(v)}' for k, v in entries.items())
        for kind, entries in table.items()
    )
    return "{\n" + "\n },\n".join(parts) + "\n }\n}\n"


def refit_cycles(files: Sequence[Path], options: argparse.Namespace) -> None:
    context = Context(target.current(), 1)
    problems = (Problem(canonical(file, np.float64), context) for file in files)
    samples = [sample for problem in problems for sample in loop_cycles.measure(problem)]
    if not samples:
        raise ValueError("no plan on these matrices has a loop that the constants describe")
    present, refitted = loop_cycles.present(context.target.simd.lanes), fit(samples)
    print(f"{len(samples)} plans on {context.target.cpu}: each constant, and its refitted value")
    for name, value in present.items():
        print(f"{name:16}{value:8.2f}{refitted.get(name, 0):8.2f}")
    print(
        *report({"cycles": samples}, {"cycles": present}, {"cycles": refitted}, unit=""), sep="\n"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["prices", "cycles"])
    parser.add_argument("paths", nargs="*", type=Path, help="matrices, or folders of them")
    parser.add_argument("--every", type=int, default=1, help="take one of so many in a folder")
    parser.add_argument("--first", type=int, default=0, help="the place in a folder to start at")
    parser.add_argument("--cold-every", type=int, default=10, help="time compiling on so few")
    parser.add_argument(
        "--samples",
        type=Path,
        default=Path("prices.samples"),
        help="the timings are added to this file, and all that it holds are fitted",
    )
    parser.add_argument("--only", default="", help="time only the prices whose names start so")
    parser.add_argument("--write", action="store_true", help="replace the shipped prices")
    options = parser.parse_args(arguments)
    try:
        files = [
            file
            for path in options.paths
            for file in (
                [*filter(holds_matrix, sorted(path.iterdir()))][options.first :: options.every]
                if path.is_dir()
                else [path]
            )
        ]
        (refit_prices if options.what == "prices" else refit_cycles)(files, options)
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
