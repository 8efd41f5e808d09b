"""The methods. Each module here but `method` is one, and names it `METHOD`."""

from __future__ import annotations

import importlib
import pkgutil

from specspmv.methods.method import Method

REGISTRY: dict[str, Method] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").METHOD
    for module in pkgutil.iter_modules(__path__)
    if module.name != "method"
}


def named(name: str) -> Method:
    if name not in REGISTRY:
        raise ValueError(f"unknown method {name!r}: choose from {', '.join(REGISTRY)}")
    return REGISTRY[name]
