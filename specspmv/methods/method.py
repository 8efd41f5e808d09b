"""What a method is, and the parameters that methods share."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, TypeVar

from specspmv.analysis.problem import Problem
from specspmv.formats import costs
from specspmv.formats.layout import Layout
from specspmv.plan import NotApplicable, Plan, Setting
from specspmv.runtime.lazy import cached_property

Parameters = Mapping[str, tuple[Setting, ...]]
Settings = dict[str, Any]

# These apply to a packed layout, so a method gains one just by listing it.
VALUES: Parameters = {"values": ("plain", "fast", "small", "column", "factored")}
GATHER: Parameters = {"gather": (False, True)}
STREAMING: Parameters = {"prefetch": (0, 32, 128), "alternate": (False, True)}
AFTER_PACKING = (*VALUES, *GATHER, *STREAMING)
# This one a method passes to its packers.
INDICES: Parameters = {"indices": ("wide", "narrow")}

LOOP_SECONDS = 0.012  # to emit and compile a typical loop
STEP_SECONDS = 0.004  # and each unrolled step that finds x by indices
STENCIL_STEP_SECONDS = 0.001
PACKING_CYCLES = 50  # for each entry


class Estimate(NamedTuple):
    """Seconds for one multiply on one thread, and for packing and compiling."""

    multiply: float
    build: float

    @classmethod
    def of(
        cls, problem: Problem, cycles: float, loops: float, steps: int = 0, stencil_steps: int = 0
    ) -> Estimate:
        packing = PACKING_CYCLES * (problem.nnz + 4 * problem.rows) * costs.SECONDS
        compiling = loops * LOOP_SECONDS + steps * STEP_SECONDS
        compiling += stencil_steps * STENCIL_STEP_SECONDS
        return cls((cycles + loops * costs.CALL) * costs.SECONDS, packing + compiling)


class Parameterised:
    """`parameters` lists each parameter's settings, the default first."""

    name: ClassVar[str]
    parameters: ClassVar[Parameters]

    def complete(self, plan: Plan) -> Plan:
        """The plan with every parameter set, once it is found to be one of this method's."""
        for name, setting in plan.parameters.items():
            if name not in self.parameters:
                known = ", ".join(self.parameters) or "none"
                raise NotApplicable(f"{self.name} has no parameter {name!r}: it has {known}")
            allowed = self.parameters[name]
            if setting not in allowed or type(setting) is not type(allowed[0]):
                raise NotApplicable(f"{self.name} takes {name} from {allowed}, not {setting!r}")
        defaults = {name: settings[0] for name, settings in self.parameters.items()}
        return plan.replace(**{**defaults, **plan.parameters})


AnyMethod = TypeVar("AnyMethod", bound=Parameterised)


class Registry(Mapping[str, AnyMethod]):
    """The `METHOD` of each module in a package but `method`, by name. They load on first use."""

    def __init__(self, package: str) -> None:
        self._package = package

    @cached_property
    def _methods(self) -> dict[str, AnyMethod]:
        modules = pkgutil.iter_modules(import_module(self._package).__path__)
        names = [module.name for module in modules if module.name != "method"]
        return {name: import_module(f"{self._package}.{name}").METHOD for name in names}

    def __getitem__(self, name: str) -> AnyMethod:
        return self._methods[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._methods)

    def __len__(self) -> int:
        return len(self._methods)

    def named(self, name: str) -> AnyMethod:
        if name not in self:
            raise ValueError(f"unknown method {name!r}: choose from {', '.join(self)}")
        return self[name]

    def complete(self, plan: Plan, threads: int) -> Plan:
        """The plan with every parameter set, on at most so many threads."""
        if plan.method not in self:
            raise NotApplicable(f"there is no method {plan.method!r}")
        return self[plan.method].complete(plan).replace(threads=min(plan.threads, threads))


class Method(Parameterised, ABC):
    """A way to multiply."""

    runs_on_gpu: ClassVar[bool] = True  # if its loops handle vectors only through KernelContext
    layout_follows_values: ClassVar[bool] = False  # if so, new values are packed anew

    def candidates(self, problem: Problem) -> Iterator[Settings]:
        """Settings that are worth a try; the search chooses the shared ones. There may be none."""
        yield {}

    def variations(self, problem: Problem, plan: Plan) -> Iterator[Settings]:
        """Changes to try, one after another, on a plan that has won so far."""
        yield from ()

    def has_own_loop(self, problem: Problem) -> bool:
        """False if the matrix lacks the structure that its loop is for."""
        return True

    @abstractmethod
    def estimate(self, problem: Problem, plan: Plan) -> Estimate: ...

    @abstractmethod
    def pack(self, problem: Problem, plan: Plan) -> Layout:
        """The loops and their arrays. Raises NotApplicable, with the reason, if there are none."""

    def fits(self, plan: Plan, new: Problem) -> bool:
        """Whether `plan` serves the same pattern with new values."""
        return True
