"""The methods. Each module here but `method` is one, and names it `METHOD`."""

from specspmv.methods.method import Method, Registry

REGISTRY = Registry[Method](__name__)
named = REGISTRY.named
