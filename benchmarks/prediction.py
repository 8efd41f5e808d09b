"""How good and how cheap the model's choices are, on families that it was not trained on.

    python benchmarks/prediction.py FOLDER... [--records FILE] [--other-processors]

For each matrix a model is fitted to the records of the other families. The plans that `predict`,
`measure`, the methods' own estimates, the classic rule and each method alone choose are then
timed again beside the one that `exhaustive` finds. So is that of a second exhaustive search, which
shows the ceiling. Shares are of the first one's speed, and are capped at one. Where the prediction
falls far short, both plans are printed.
"""

from __future__ import annotations

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from math import log2
from pathlib import Path
from statistics import mean, median

import numpy as np
import scipy.sparse as sp

import specspmv
from specspmv.runtime import timing
from specspmv.runtime.target import cache_bytes
from specspmv.tuning.training import records
from specspmv.tuning.training.collect import matrix_files
from specspmv.tuning.training.fit import fit
from specspmv.tuning.training.older import calibrated
from specspmv.tuning.training.quality import Score, folds

ALONE = ("hybrid", "nonzeros", "stencil")
FAR_SHORT = 0.8
UNTRAINED = "untrained"  # beside the models: one that knows no processor, so corrects no estimate


def models(known: list[records.Record], folder: Path) -> dict[str, Path]:
    """For each recorded family, a model that has not seen it; and one for any other family."""
    whole = fit(known)
    whole.save(folder / "all")
    replace(whole, simds=()).save(folder / UNTRAINED)
    saved = defaultdict(lambda: folder / "all")
    for fold, digests in enumerate(folds(known)):
        families = {record.family for record in known if record.digest in digests}
        fit([record for record in known if record.family not in families]).save(folder / str(fold))
        saved.update(dict.fromkeys(families, folder / str(fold)))
    return saved


def shares(A: sp.csr_array, model: Path, threads: int | None) -> tuple[dict[str, float], bool, int]:
    """Each chooser's share, whether `predict` has a top-two method, and `measure`'s trials."""
    tune = partial(specspmv.tune, A, model=model, threads=threads, cache=False)
    ops = {effort: tune(effort=effort) for effort in ("exhaustive", "predict", "measure")}
    ops["ceiling"] = tune(effort="exhaustive")
    untrained = partial(tune, effort="predict", model=model.with_name(UNTRAINED))
    ops |= {"estimates": untrained(), "untrained hybrid": untrained(method="hybrid")}
    ops["rule"] = tune(method=specspmv.analyze(A, model=model).rule_method)
    ops |= {f"always {method}": tune(method=method, effort="predict") for method in ALONE}
    x, y = (
        np.random.default_rng(0).random(A.shape[1]).astype(A.dtype),
        np.empty(A.shape[0], A.dtype),
    )
    by_plan = {op.plan: op for op in ops.values()}
    results = timing.compare({plan: partial(op.apply, x, y) for plan, op in by_plan.items()})
    trials = sorted(ops["exhaustive"].tuning.trials, key=lambda trial: trial.seconds)
    leaders = list(dict.fromkeys(plan.method for plan in [*by_plan][:1] + [t.plan for t in trials]))
    best = ops.pop("exhaustive").plan
    found = {name: min(1, 1 / results[op.plan].slowdown) for name, op in ops.items()}
    if found["predict"] < FAR_SHORT:
        print(f"predicted {ops['predict'].plan}\nbut found {best}, on:")
    return found, ops["predict"].plan.method in leaders[:2], len(ops["measure"].tuning.trials)


def main() -> None:
    parser = argparse.ArgumentParser(description="Judge the model on held-out families.")
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--records", type=Path, default=records.SHIPPED)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--every", type=int, default=1, help="take every Nth file")
    parser.add_argument(
        "--other-processors", action="store_true", help="learn from no records of this one"
    )
    options = parser.parse_args()
    known = calibrated(list(records.read(options.records, print)))
    if options.other_processors:
        here = round(log2(cache_bytes(3) / cache_bytes(2)), 1)
        known = [record for record in known if record.machine != here]
    table: dict[str, list[float]] = defaultdict(list)
    top_two, timed = [], []
    with tempfile.TemporaryDirectory() as folder:
        model_for = models(known, Path(folder))
        for file, family in list(matrix_files(options.paths).items())[:: options.every]:
            found, is_top, plans = shares(specspmv.read(file), model_for[family], options.threads)
            top_two.append(is_top)
            timed.append(plans)
            for name, share in found.items():
                table[name].append(share)
            print(f"{file.name:36}", *(f"{n} {s:.2f} " for n, s in found.items()), flush=True)
    for name, column in table.items():
        score = Score.of(column)
        print(
            f"{name:16} mean {score.mean:.3f}, worst {score.worst:.2f}, {score.close:.0%} within 5%"
        )
    print(
        f"best or second-best method predicted for {mean(top_two):.0%} of {len(top_two)} matrices"
    )
    print(f"measure timed {median(timed):g} plans in the median, and {max(timed)} at most")


if __name__ == "__main__":
    main()
