"""Cache entries that hold arrays, within tuples and dataclasses. Loading copies none of them.

An entry is the length of a header, the header, and the arrays, each from a cache line. The header
is JSON: dataclasses and tuples as `[class, fields...]`, and arrays by place.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from specspmv.runtime.arrays import Array
from specspmv.runtime.store import Store
from specspmv.runtime.target import LINE_BYTES

MOST_BYTES = 48 << 20  # of one entry, so that a few large matrices do not empty the cache


def save(
    store: Store, kind: str, key: str, whole: Any, shared: Mapping[str, Array] | None = None
) -> None:
    """The `shared` arrays are only named, and must be given to `load`."""
    names = {id(array): name for name, array in (shared or {}).items()}
    chunks: list[Any] = []
    size = 0

    def described(part: Any) -> Any:
        nonlocal size
        if isinstance(part, np.ndarray):
            if id(part) in names:
                return {"shared": names[id(part)]}
            place, padding = size, bytes(-part.nbytes % LINE_BYTES)
            chunks.extend([np.ascontiguousarray(part).data, padding])
            size += part.nbytes + len(padding)
            return {"shape": part.shape, "dtype": dtype_to_descr(part.dtype), "offset": place}
        if is_dataclass(part):
            members = [getattr(part, field.name) for field in fields(part)]
        elif isinstance(part, tuple | list):
            members = list(part)
        else:
            return part.item() if isinstance(part, np.generic) else part
        return [f"{type(part).__module__} {type(part).__qualname__}", *map(described, members)]

    header = json.dumps(described(whole)).encode()
    header += b" " * (-(len(header) + 8) % LINE_BYTES)
    store.put(kind, key, len(header).to_bytes(8), header, *chunks)


def load(store: Store, kind: str, key: str, shared: Mapping[str, Array] | None = None) -> Any:
    """Only what this release wrote can be found: an entry's name and checksum cover its source."""
    if (entry := store.get_array(kind, key)) is None:
        return None
    end = 8 + int.from_bytes(entry[:8].tobytes())
    arrays: Array = entry[end:]

    def restored(part: Any) -> Any:
        if isinstance(part, dict):
            if "shared" in part:
                return (shared or {})[part["shared"]]
            return np.ndarray(part["shape"], descr_to_dtype(part["dtype"]), arrays, part["offset"])
        if not isinstance(part, list):
            return part
        (module, name), members = part[0].split(), map(restored, part[1:])
        cls = getattr(sys.modules[module], name)
        return cls(members) if cls in (tuple, list) else cls(*members)

    return restored(json.loads(entry[8:end].tobytes()))
