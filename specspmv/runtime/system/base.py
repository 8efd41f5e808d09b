"""What the library needs of an operating system. Methods with a default are optional."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value


class OperatingSystem(ABC):
    """The interface. Subclasses are frozen dataclasses, being in the key of the pool's code."""

    @abstractmethod
    def usable_cores(self) -> int:
        """How many threads of this process can run at full speed at once."""

    def worker_cores(self) -> bytes | None:
        """For `start_thread`: where workers may run, if not just where their creator may."""
        return None

    def cache_bytes(self, level: int) -> int | None:
        """The size of a core's level 2 or 3 cache, if the system says."""
        return None

    @abstractmethod
    def memory_bytes(self) -> int:
        """The physical memory that this process may fill."""

    def memory_nodes(self) -> Mapping[int, int]:
        """The NUMA node of each core, if there are several and `move_pages` can move memory."""
        return {}

    def trim_heap(self) -> None:
        """Give freed memory back, if the C library would otherwise keep it."""
        return None

    def map_small_pages(self, address: int, size: int) -> None:
        """Have memory behind whole pages that are about to be written, all at once."""
        return None

    @abstractmethod
    def discard_pages(self, address: int, size: int) -> None:
        """Give up whole pages whose contents are no longer needed. They stay addressable."""

    @abstractmethod
    def is_private(self, folder: Path) -> bool:
        """Whether no other user can write there, administrators aside."""

    def at_fork(self, **hooks: Callable[[], Any]) -> None:
        """As `os.register_at_fork`."""
        return None

    # The rest is for generated code.

    @abstractmethod
    def functions(self) -> Mapping[str, Any]:
        """The C functions that the methods below emit calls to."""

    @abstractmethod
    def start_thread(self, b: Builder, body: Builder, argument: Pointer, cores: Pointer) -> None:
        """Start a thread that never ends, if the system allows. `cores` may be null."""

    @abstractmethod
    def clock(self, b: Builder) -> Value:
        """Seconds that never go backwards."""

    @abstractmethod
    def yield_core(self, b: Builder) -> None:
        """Let another thread run here, if one is ready."""

    @abstractmethod
    def sleep(self, b: Builder, seconds: Value) -> None:
        """Give up the core for about so long, which is well under a second."""

    def core(self, b: Builder) -> Value:
        """The core that this thread is on, or -1."""
        return b.integer(-1)

    def leave_core(self, b: Builder, core: Value) -> None:
        """Move elsewhere, if this thread is on that core."""
        return None

    def move_pages(self, b: Builder, count: Value, pages: Pointer, nodes: Pointer) -> None:
        """Try to move each page to its node. `nodes` is of int32, with room for as many more."""
        return None
