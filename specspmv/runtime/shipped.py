"""The code that comes with the package: entries of a cache, in one file that is only read.

Building the package writes it, with the calibration of the processor that it was built on. An entry
has the name and checksum that it would have in a `Store`, so one that was made from other source,
or for another Python or instruction set, is never found.

The file is the size of an index, the index, and the entries. The index has a record for each.
"""

from __future__ import annotations

import functools
import mmap
import struct
import sys
from pathlib import Path

from specspmv.runtime.store import DIGEST_BYTES, Store, checksum, entry_name

FILE = Path(__file__).with_name(f"shipped.{sys.implementation.cache_tag}.bin")
_SIZE = struct.Struct("<I")
_RECORD = struct.Struct("<32sII")  # the entry's name, where it starts after the index, and its size

building: Store | None = None  # what the file will be gathered from, while the package is built


def get(key: str) -> bytes | None:
    """What `Store.get` gave for this key when the package was built."""
    name, (index, entries) = entry_name(key), _contents(FILE)
    if (place := index.find(name.encode())) < 0 or place + _RECORD.size > len(index):
        return None
    _, start, size = _RECORD.unpack_from(index, place)
    stated, payload = entries[start:][:DIGEST_BYTES], entries[start:][DIGEST_BYTES:size]
    return bytes(payload) if stated == checksum(name, payload) else None


def write(store: Store, path: Path) -> int:
    """Gather a store's code and calibration into such a file, and return the number of entries."""
    index, entries = bytearray(), bytearray()
    for entry, _ in sorted(store.entries("code") + store.entries("calibration")):
        content = entry.read_bytes()
        index += _RECORD.pack(entry.stem.encode(), len(entries), len(content))
        entries += content
    _contents.cache_clear()  # Windows cannot delete a file that is mapped
    path.unlink(missing_ok=True)  # another process that has mapped the old one keeps it
    path.write_bytes(_SIZE.pack(len(index)) + index + entries)
    return len(index) // _RECORD.size


def open_file() -> None:
    """Map it now, so that the first `get` need not."""
    _contents(FILE)


@functools.cache
def _contents(path: Path) -> tuple[bytes, memoryview]:
    """The index and the entries, which are empty if the file is absent or unreadable."""
    try:
        with path.open("rb") as file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        end = _SIZE.size + _SIZE.unpack_from(whole)[0]
    except (OSError, ValueError, struct.error):
        return b"", memoryview(b"")
    return bytes(whole[_SIZE.size : end]), whole[end:]
