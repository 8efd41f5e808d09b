"""A kernel: one loop, compiled for a value encoding, an element type, a semiring and an epilogue.

A loop knows only where its entries are. Its `KernelContext` supplies the rest: it decodes values,
does the semiring's arithmetic, gathers from `x`, and applies the epilogue to each finished row.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from specspmv.formats.arrays import Record, flattened, mapped
from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra, Sum
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.simd import Simd
from specspmv.ir.values import Index, Number, Value, number
from specspmv.runtime.arrays import Array
from specspmv.runtime.target import Target
from specspmv.runtime.tasks import KernelFunction

# y = A x;  y = alpha A x;  y = alpha A x + beta y;  y = (A ⊗ x) ⊕ y
Epilogue = Literal["store", "scale", "update", "accumulate"]


class ValueIndex(NamedTuple):
    """Which stored values to load: `lanes` of them, from `position` in their stream.

    A loop that reads whole vectors also gives the number of the `vector` in the stream, its work
    `unit`, and its `turn`: its number within that unit. Some encodings are indexed by those.
    One load in each cache line is enough to prefetch from, so the others need not be `streamed`.
    """

    position: Value
    lanes: int
    vector: Value | None = None
    unit: Value | None = None
    turn: int = 0
    streamed: bool = True


Reader = Callable[[ValueIndex], Number]
Pointers = TypeVar("Pointers")


class Loop(ABC, Generic[Pointers]):
    """The code that walks one sparse format.

    A frozen dataclass. It sees no matrix, so its fields are the whole key of its code. `Pointers`
    is the record of the arrays that it reads.
    """

    @property
    def has_indices(self) -> bool:
        """Whether it calls `k.fetch`. If not, a plan's `gather` needs no code of its own."""
        return False

    @property
    def permutes(self) -> bool:
        """Whether it looks `x` up in whole registers."""
        return False

    def row_ranges(self, arrays: Any, lanes: int, /) -> tuple[Array, Array] | None:
        """The first and the last row that each unit finishes, if the loop can tell."""
        return None

    @abstractmethod
    def emit(self, k: KernelContext, arrays: Pointers, /) -> None:
        """Do the work units from `k.first` to `k.last`."""


class Decoder(Protocol):
    def reader(self, k: KernelContext, arrays: Any, /) -> Reader:
        """Emit what is loaded once per call, and give the function that loads values."""


@frozen
class Kernel:
    """All that decides one loop's machine code. If `narrow`, it keeps to 256-bit registers."""

    loop: Loop
    decoders: tuple[Decoder, ...]
    records: tuple[Record, ...]  # of dtypes: the loop's, then each decoder's
    algebra: Algebra
    epilogue: Epilogue
    gather: bool
    prefetch: int
    narrow: bool = False
    name: str = "kernel"

    @property
    def dtypes(self) -> list[str]:
        """The type of each array, in the order of the address table."""
        return list(flattened(self.records))

    def emit(self, module: Module, target: Target) -> None:
        k = CpuContext(self, module, target)
        self.loop.emit(k, k.arrays)
        k.b.ret()


class KernelContext(ABC):
    """What a loop works with while it emits: operands, arrays, and operations on vectors.

    A loop makes and ends its vectors only through its context. So the same loop serves a CPU,
    where a vector is a register, and a GPU, where each lane belongs to a thread.
    """

    kernel: Kernel
    algebra: Algebra
    b: Builder
    simd: Simd
    lanes: int
    x: Pointer
    y: Pointer
    scratch: Pointer
    first: Value
    last: Value
    arrays: Record  # the loop's, as Pointers
    _readers: list[Reader]
    _alpha: Number
    _beta: Number

    @abstractmethod
    def units(self) -> AbstractContextManager[Value]:
        """The loop over this call's work units."""

    @abstractmethod
    def load(self, place: Pointer, lanes: int) -> Number:
        """Consecutive elements, one in each lane."""

    @abstractmethod
    def splat(self, value: Number, lanes: int) -> Number:
        """The same value in each lane."""

    @abstractmethod
    def sum(self, lanes: int, fetched: bool = False) -> Sum:
        """An accumulator for each lane. Its terms are `fetched` if `x` comes from `fetch`."""

    @abstractmethod
    def reduce(self, total: Number) -> Number:
        """The sum over the lanes, which is then to be stored `once`."""

    @abstractmethod
    def once(self) -> AbstractContextManager[Any]:
        """A block that is done for the whole vector, not for each lane."""

    def finish(self, row: Index, total: Number) -> None:
        """Apply the epilogue to as many consecutive elements of `y` as `total` has lanes."""
        place = self.streamed(self.y + row, total.lanes) if total.lanes > 1 else self.y + row
        place.store(self._finished(total, lambda: place.load(total.lanes)))

    def scatter(self, rows: Pointer, totals: list[Number]) -> None:
        """Finish each lane's row with the first total, and the rows below it with the others."""
        listed = self.simd.positions(rows, self.lanes)
        for shift, total in enumerate(totals):
            self._scatter(self.y + shift, listed, total)

    def finish_range(self, top: Value, count: Value, sums: Pointer) -> None:
        """Finish `count` rows from `top`, whose totals are in memory."""
        rest = count - count % self.lanes
        for start, stop, lanes in ((0, rest, self.lanes), (rest, count, 1)):
            with self.b.loop(start, stop, lanes) as i:
                self.finish(top + i, (sums + i).load(lanes))

    def add_to(self, place: Pointer, *products: tuple[Number, Number]) -> None:
        """Add products of values and `x` to rows of `y` that this tile has finished already."""
        total = place.load(products[0][1].lanes)
        for values, x in products:
            scaled = self.kernel.epilogue in ("scale", "update")
            x = self.algebra.multiply(self._alpha, x) if scaled else x
            total = self.algebra.multiply_add(values, x, total)
        place.store(total)

    def values(self, at: ValueIndex, stream: int = 0) -> Number:
        return self.algebra.widen(self.stored(at, stream))

    def stored(self, at: ValueIndex, stream: int = 0) -> Number:
        """Values in the type of their encoding, which may be narrower than the vectors'."""
        return self._readers[stream](at)

    def streamed(self, pointer: Pointer, pace: int) -> Pointer:
        """Prefetch ahead of a pointer that advances by `pace` elements in each step.

        The plan's `prefetch` is in steps, so all streams are fetched equally long in advance.
        """
        if self.kernel.prefetch:
            pointer.prefetch(self.kernel.prefetch * pace * pointer.dtype.itemsize)
        return pointer

    def fetch(self, source: Pointer, indices: Pointer, lanes: int) -> Number:
        """`source[indices[:lanes]]`, in the way that the plan asks."""
        if self.kernel.gather and lanes > 1:
            return self.simd.gather(source, indices, lanes)
        return self.simd.pick(source, self.simd.positions(indices, lanes))

    def _scatter(self, y: Pointer, rows: list[Value], total: Number) -> None:
        """Finish the listed rows. All are read before any is written, so lanes may repeat."""
        result = self._finished(total, lambda: self.simd.pick(y, rows))
        for lane, row in enumerate(rows):
            y[row] = result.lane(lane)

    def _finished(self, total: Number, old: Callable[[], Number]) -> Any:
        match self.kernel.epilogue:
            case "store":
                return total
            case "accumulate":
                return self.algebra.add(total, old())
            case "scale":
                return self.algebra.multiply(self._alpha, total)
            case "update":
                scaled = self.algebra.multiply(self._alpha, total)
                return self.algebra.multiply_add(self._beta, old(), scaled)

    def _bind_arrays(self, pointers: Iterable[Pointer]) -> None:
        """Hand the array pointers, in the order of `kernel.dtypes`, to the loop and decoders."""
        rest = iter(pointers)
        self.arrays, *stored = mapped(lambda _: next(rest), self.kernel.records)
        streams = zip(self.kernel.decoders, stored, strict=True)
        self._readers = [decoder.reader(self, arrays) for decoder, arrays in streams]


class CpuContext(KernelContext):
    """A kernel as a function of its own, whose vectors are SIMD registers.

    Its operands are x, y, scratch, alpha, beta, and then its arrays.
    """

    def __init__(self, kernel: Kernel, module: Module, target: Target) -> None:
        self.kernel, self.algebra = kernel, kernel.algebra
        self.simd, self.lanes, dtype = target.simd, target.simd.lanes, kernel.algebra.dtype
        function = KernelFunction(module, kernel.name)
        self.b, self.first, self.last = function.b, function.first, function.last
        if kernel.narrow:
            self.b.limit_vectors(256)
        self.x, self.y, self.scratch = (function.operand(i, dtype) for i in range(3))
        self._bind_arrays(function.operand(*array) for array in enumerate(kernel.dtypes, start=5))
        if kernel.epilogue in ("scale", "update"):
            self._alpha, self._beta = (self._scalar(function.operand(i, "d")) for i in (3, 4))

    def units(self) -> AbstractContextManager[Value]:
        return self.b.loop(self.first, self.last)

    def load(self, place: Pointer, lanes: int) -> Number:
        return place.load(lanes)

    def splat(self, value: Number, lanes: int) -> Number:
        return value.splat(lanes)

    def sum(self, lanes: int, fetched: bool = False) -> Sum:
        # Two loads fill a pair, and joining the pairs would take more shuffles than it saves sums.
        return Sum(self.b, self.algebra, lanes, 2 if fetched and self.kernel.narrow else None)

    def reduce(self, total: Number) -> Number:
        return self.algebra.reduce(total)

    def once(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _scalar(self, pair: Pointer) -> Number:
        return self.algebra.widen(number([pair[part] for part in range(self.x.parts)]))
