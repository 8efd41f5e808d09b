"""The model: it corrects the methods' own estimates of each plan's time and build cost.

A plan's time is predicted in two factors. One is the time of the favourite, the plan with the
best estimate; the other is how the plan compares with it. Choosing needs only the second, which
is measured side by side, and so is free of the drift in a machine's speed.
"""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import platformdirs

from specspmv import methods
from specspmv.frozen import frozen
from specspmv.methods.method import Estimate
from specspmv.plan import Plan
from specspmv.tuning.calibration import GATHER, PACE
from specspmv.tuning.features import Features
from specspmv.tuning.inputs import Estimates, departures, describe, on_threads, tabulate
from specspmv.tuning.rule import Rule
from specspmv.tuning.trees import Trees

FORMAT_VERSION = 3
SHIPPED = Path(__file__).with_name("model.json")
# The trees add to this share of the estimates' own ratio, which leaves them less to learn.
# Stored models were fitted with it, so it is part of the format.
TRUST = 0.6
DOUBT = 1.02  # among many near-equals, some would beat the favourite by the model's error alone
GATHER_DOUBT = (
    1.1  # the calibration's loop is not the plan's, and finds all of x in the first cache
)


def uncorrected(features: Features, plan: Plan, estimate: Estimate) -> Estimate:
    """A method's estimate on the plan's threads, and with this processor's price for a gather."""
    gather = GATHER_DOUBT * 2 ** features.get(GATHER, 0) if plan.parameters.get("gather") else 1
    return on_threads(plan, Estimate(gather * estimate.multiply, estimate.build))


@frozen
class Model:
    """Each set of trees gives a base-2 logarithm: of a factor on an estimate.

    Only the differences between the `ratio` of one matrix's plans mean anything. If the
    processor's pace is among the `inputs`, it is a further factor on `favourite` and `build`, so
    that they extend to faster and slower processors than were seen. `settings` has the
    `departures` that were learnt.
    """

    simds: tuple[str, ...]
    methods: tuple[str, ...]
    settings: tuple[str, ...]
    inputs: tuple[str, ...]
    favourite: Trees
    ratio: Trees
    build: Trees
    rule: Rule

    def predict(self, features: Features, simd: str, estimates: Estimates) -> dict[Plan, Estimate]:
        """A plan with a method or a setting that the model has not learnt keeps its own estimate,
        times the correction of the plan that is most like it. On an unseen instruction set, there
        is none."""
        own = {plan: uncorrected(features, plan, estimate) for plan, estimate in estimates.items()}
        known = {plan: estimate for plan, estimate in estimates.items() if self.knows(plan)}
        if simd not in self.simds or not known:
            return own
        found = self._corrected(features, known)
        for plan in (plan for plan in estimates if plan not in known):
            kin = max(found, key=functools.partial(_kinship, plan))
            factors = np.divide(found[kin], own[kin])
            found[plan] = Estimate(*(factors * own[plan]).tolist())
        return {plan: found[plan] for plan in estimates}

    def knows(self, plan: Plan) -> bool:
        return plan.method in self.methods and departures(plan).issubset(self.settings)

    def _corrected(self, features: Features, estimates: Estimates) -> dict[Plan, Estimate]:
        own = np.array([on_threads(plan, estimate) for plan, estimate in estimates.items()])
        samples = tabulate(describe(features, estimates), self.inputs)
        pace = features.get(PACE, 0) if PACE in self.inputs else 0
        favourite = own[0, 0] * 2 ** (pace + self.favourite.predict(samples[:1])[0])
        scores = self.ratio.predict(samples) + TRUST * np.log2(own[:, 0])
        multiplies = favourite * 2 ** (scores - scores[0])
        multiplies[1:] *= DOUBT
        builds = own[:, 1] * 2 ** (pace + self.build.predict(samples))
        return dict(
            zip(estimates, map(Estimate, multiplies.tolist(), builds.tolist()), strict=True)
        )

    def save(self, path: Path) -> None:
        trees = {name: getattr(self, name).saved() for name in ("favourite", "ratio", "build")}
        saved = {"version": FORMAT_VERSION, **vars(self), **trees, "rule": self.rule._asdict()}
        draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
        draft.write_text(json.dumps(saved, separators=(",", ":")) + "\n")
        draft.replace(path)


def _kinship(plan: Plan, other: Plan) -> int:
    if plan.method != other.method:
        return -1
    shared = plan.parameters.items() & other.parameters.items()
    return len(shared) + (plan.threads == other.threads)


def users_own() -> Path:
    """Where `specspmv train --default` puts a model."""
    return platformdirs.user_data_path("specspmv") / "model.json"


def locate(model: str | os.PathLike[str] | None) -> Path:
    if model is not None:
        return Path(model).expanduser().absolute()
    return users_own() if users_own().exists() else SHIPPED


def identity(path: Path) -> tuple[Path, int, int]:
    """Changes whenever the file does."""
    status = path.stat()
    return path, status.st_mtime_ns, status.st_size


def load(path: Path) -> Model:
    return _load(*identity(path))


@functools.lru_cache(maxsize=4)
def _load(path: Path, modified: int, size: int) -> Model:
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] in (1, 2, FORMAT_VERSION):
            if saved["version"] < FORMAT_VERSION:
                saved["settings"] = _settings_among(saved["inputs"])
            simds, seen, settings, inputs = (
                tuple(map(str, saved[name])) for name in ("simds", "methods", "settings", "inputs")
            )
            favourite, ratio, build = (
                Trees.restored(saved[name], len(inputs), saved["version"])
                for name in ("favourite", "ratio", "build")
            )
            rule = Rule(*(float(saved["rule"][name]) for name in Rule._fields))
            return Model(simds, seen, settings, inputs, favourite, ratio, build, rule)
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        reason = f"{type(error).__name__}: {error}"
        raise ValueError(f"{path} is not a model from `specspmv train` ({reason})") from None
    raise ValueError(
        f"{path} has format version {saved['version']!r}, "
        f"and this release reads up to {FORMAT_VERSION}: upgrade specspmv"
    )


def _settings_among(inputs: list[str]) -> Iterator[str]:
    """Before version 3, a model's inputs are all that tells which settings it has seen."""
    for method in methods.REGISTRY.values():
        for name, settings in method.parameters.items():
            for setting in settings[1:]:
                if name in inputs or f"{name}={setting}" in inputs:
                    yield f"{method.name}.{name}={setting}"
