"""What the tuner needs from anything that it is to tune."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from specspmv.backends import cpu
from specspmv.backends.backend import Backend
from specspmv.methods.method import Estimate
from specspmv.plan import Plan
from specspmv.runtime.store import Store
from specspmv.runtime.timing import Call

Built = TypeVar("Built")


class CacheKey(NamedTuple):
    """Where a decision is kept on disk.

    `key` is equal for problems that the same plan suits. `estimator` names the source of the
    estimates, so that a plan that was only predicted is forgotten when that changes.
    """

    store: Store
    key: str
    estimator: object = None


class Tunable(Protocol[Built]):
    """An operation with several plans. `Built` is whatever a plan becomes, ready to run.

    A subclass writes the first four methods. The others have defaults, and refine the search.
    """

    backend: Backend = cpu
    """Its clock times the calls."""
    nbytes: int = 1
    """The rough size of one build, which limits how many are held at once."""
    is_modelled: bool = False
    """Whether a trained model gave the candidates' times, so that a search may stop sooner."""

    @abstractmethod
    def candidates(self, method: str | None) -> Mapping[Plan, Estimate]:
        """The plans worth trying, of one method or of all, with their expected times."""

    @abstractmethod
    def build(self, plan: Plan, leader: Built | None) -> Built:
        """Carry out a plan, or raise NotApplicable. It may share arrays with the best so far."""

    @abstractmethod
    def check(self, built: Built) -> None:
        """Raise an error if it computes a wrong result. Nothing is timed or used unchecked."""

    @abstractmethod
    def call(self, built: Built) -> Call:
        """A function that does the operation once, and can be repeated for timing."""

    def variations(self, plan: Plan) -> Sequence[Mapping[str, Any]]:
        """Changes of parameters to try, one after another, on a plan that has won so far."""
        return ()

    def thread_counts(self, plan: Plan, seconds: float) -> Sequence[int]:
        """Other numbers of threads that could beat a plan that takes `seconds`."""
        return ()

    def complete(self, plan: Plan) -> Plan:
        """A given or remembered plan with its defaults filled in, or NotApplicable."""
        return plan

    def admit(self, built: Built) -> None:
        """Raise NotApplicable if it should be used only when the user names its method."""
        return

    def hastened(self, built: Built, calls: float) -> Built:
        """An untimed build, less any compiling that so many calls would not repay."""
        return built

    def is_bulky(self, built: Built) -> bool:
        """Whether it is too large to keep while a plan that shares nothing with it is built."""
        return False

    def shares_build(self, leader: Plan, plan: Plan) -> bool:
        """Whether `plan` would be built from the leader's arrays."""
        return False

    def likeness(self, built: Built) -> object:
        """Equal for builds that do exactly the same work, so that only one of them is timed."""
        return object()

    def rewrite_input(self) -> None:
        """Write the input of the calls afresh, as a solver does between them."""
        return

    def baseline(self) -> Call | None:
        """The same operation without specspmv. Budgets and the speedup are relative to it."""
        return None

    def shortcut(self, calls: float) -> Plan | None:
        """A plan that needs no analysis, if `calls` (perhaps infinite) cannot repay a search."""
        return None

    def cache_key(self, method: str | None) -> CacheKey | None:
        """None if decisions are not to be kept on disk."""
        return None

    def recall(self, plan: Plan) -> Built | None:
        """What `remember` kept on disk of a cached decision, which saves building it."""
        return None

    def remember(self, built: Built, was_timed: bool) -> None:
        """Called with each build whose plan is in the cache."""
        return
