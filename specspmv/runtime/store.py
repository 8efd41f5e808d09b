"""The disk cache: checksummed entries, renamed into place, under a size cap.

An entry holds machine code, so only a folder that other users cannot write is used. Whatever
goes wrong here costs time and nothing else.
"""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import platformdirs
import xxhash

from specspmv.frozen import frozen
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.system import SYSTEM

SIZE_CAP = 256 << 20
KINDS = ("decision", "solver", "code", "packed", "analysis", "calibration")
DIGEST_BYTES = 16
TRIMS = 16  # on average, while as many bytes are written as the cache holds


def _source_digest() -> bytes:
    """A hash of the package's source. It is in every key, so no edit meets a stale entry."""
    digest = xxhash.xxh3_128()
    for folder, folders, names in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (it is slow)
                digest.update(file.readall())
    return digest.digest()


# Taken now: after an upgrade, the files no longer describe the code that this process runs.
_SOURCE = _source_digest()


def entry_name(key: str) -> str:
    return xxhash.xxh3_128_hexdigest(_SOURCE + key.encode())


def checksum(name: str, *payload: bytes | memoryview) -> bytes:
    """Of name and payload, so that a sound entry under another's name is refused."""
    digest = xxhash.xxh3_128(name.encode())
    for piece in payload:
        digest.update(piece)
    return digest.digest()


def _default_folder() -> str:
    get = os.environ.get
    return get("SPECSPMV_CACHE_DIR") or _users_folder(get("HOME"), get("XDG_CACHE_HOME"))


@functools.lru_cache(maxsize=1)
def _users_folder(*_variables: str | None) -> str:
    """It is looked up again only when the variables that it depends on have changed."""
    return platformdirs.user_cache_dir("specspmv")


@frozen
class Store:
    folder: Path

    @classmethod
    def open(cls, cache: bool | str | os.PathLike[str]) -> Store | None:
        """The store that the `cache` argument of `tune` names."""
        if cache is False:
            return None
        if cache is not True and not isinstance(cache, str | os.PathLike):
            raise TypeError(f"cache must be True, False or a folder, not {cache!r}")
        try:
            folder = _default_folder() if cache is True else os.fspath(cache)
            if os.path.isabs(folder):  # noqa: PTH117  (a Path takes as long as a small product)
                return _store_at(folder)
            return cls(Path(folder).expanduser().absolute())
        except RuntimeError:  # a user without a home, as in some containers
            return None

    def get(self, kind: str, key: str) -> bytes | None:
        payload = self.get_array(kind, key)
        return None if payload is None else payload.tobytes()

    def get_array(self, kind: str, key: str) -> Array | None:
        """The payload's bytes, from the start of a cache line."""
        path = self._path(kind, key)
        try:
            with path.open("rb", buffering=0) as file:
                self._require_private(path.parent)
                stated = file.read(DIGEST_BYTES)
                payload = aligned_empty(os.fstat(file.fileno()).st_size - len(stated), np.uint8)
                file.readinto(payload.data)
        except OSError:
            return None
        if stated != checksum(path.stem, payload.data):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # trimming drops what was used longest ago
        return payload

    def put(self, kind: str, key: str, *payload: bytes | memoryview) -> None:
        """Store an entry, whose payload may come in pieces. A failure is ignored."""
        path = self._path(kind, key)
        with contextlib.suppress(OSError):
            self._make_private(path.parent)
            size = _replace(path, checksum(path.stem, *payload), *payload)
            # Names are hashes, so processes share out the trimming without counting anything.
            if int(path.stem, 16) % (SIZE_CAP // TRIMS) < size:
                self.trim(SIZE_CAP)

    def can_keep(self, kind: str) -> bool:
        """Whether `put` can work. A read-only or shared folder keeps nothing."""
        with contextlib.suppress(OSError):
            self._make_private(self.folder / kind)
            return os.access(self.folder / kind, os.W_OK)
        return False

    def drop(self, kind: str, key: str) -> None:
        with contextlib.suppress(OSError):
            self._path(kind, key).unlink()

    def entries(self, kind: str) -> list[tuple[Path, os.stat_result]]:
        found = []
        for path in (self.folder / kind).glob(f"*.specspmv-{kind}"):
            with contextlib.suppress(FileNotFoundError):  # another process trimmed it
                found.append((path, path.stat()))
        return found

    def has_any(self, kind: str) -> bool:
        with contextlib.suppress(OSError), os.scandir(self.folder / kind) as names:
            return next(names, None) is not None
        return False

    def trim(self, cap: int) -> None:
        """Keep the most recently used entries that fit in `cap` bytes."""
        entries = [entry for kind in KINDS for entry in self.entries(kind)]
        total = 0
        for path, status in sorted(entries, key=lambda entry: -entry[1].st_mtime):
            total += max(status.st_size, 1)
            if total > cap:
                path.unlink(missing_ok=True)

    def _path(self, kind: str, key: str) -> Path:
        return self.folder.joinpath(kind, f"{entry_name(key)}.specspmv-{kind}")

    def _make_private(self, subfolder: Path) -> None:
        if not subfolder.is_dir():
            for folder in (self.folder, subfolder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._require_private(subfolder)

    @staticmethod
    def _require_private(folder: Path) -> None:
        if not SYSTEM.is_private(folder):
            raise PermissionError(f"other users can write {folder}")


@functools.lru_cache(maxsize=8)
def _store_at(folder: str) -> Store:
    return Store(Path(folder).absolute())


def _replace(path: Path, *content: bytes | memoryview) -> int:
    """Write a file atomically, and return its size. A killed writer's draft is trimmed in time."""
    handle, name = tempfile.mkstemp(dir=path.parent, prefix="draft", suffix=path.suffix)
    draft = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            size = sum(map(file.write, content))
        draft.replace(path)
        return size
    finally:
        draft.unlink(missing_ok=True)
